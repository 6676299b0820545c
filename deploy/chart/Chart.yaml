apiVersion: v2
name: krule
description: One Kubernetes controller that becomes any controller you describe in a YAML rule file
type: application
version: 0.3.0
appVersion: 0.3.0
keywords: [controller, operator]
