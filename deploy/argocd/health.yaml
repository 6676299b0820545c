# Teaches Argo CD the health of a Rule:
#   kubectl -n argocd patch configmap argocd-cm --patch-file deploy/argocd/health.yaml
data:
  resource.customizations.health.krule.dev_Rule: |
    local status = obj.status or {}
    if status.observedGeneration == obj.metadata.generation then
      for _, condition in ipairs(status.conditions or {}) do
        if condition.status == "True" and condition.type == "Stalled" then
          return {status = "Degraded", message = condition.message}
        elseif condition.status == "True" and condition.type == "Ready" then
          return {status = "Healthy", message = condition.message}
        end
      end
      return {status = "Progressing", message = status.message}
    end
    return {status = "Progressing", message = "no krule has reported on this generation yet"}
