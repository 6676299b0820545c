//! What a kind's schema says of `status.conditions`.

use serde_json::{Map, Value};

use super::items;

#[derive(Clone, Debug, Default)]
pub struct ConditionSchema {
    /// The kind has `status.conditions`, so some controller is expected to report.
    pub is_declared: bool,
    required: Vec<String>,
    /// With none, a condition may have any field.
    fields: Option<Vec<String>>,
    has_reason_pattern: bool,
    longest_message: Option<usize>,
}

impl ConditionSchema {
    /// Takes a kind's `openAPIV3Schema`.
    pub fn of(schema: &Value) -> Self {
        let list = &schema["properties"]["status"]["properties"]["conditions"];
        let (item, properties) = (&list["items"], &list["items"]["properties"]);
        let is_closed = item["x-kubernetes-preserve-unknown-fields"] != true;
        Self {
            is_declared: list.is_object(),
            required: items(&item["required"]).iter().filter_map(Value::as_str).map(Into::into).collect(),
            fields: properties
                .as_object()
                .filter(|_| is_closed)
                .map(|fields| fields.keys().cloned().collect()),
            has_reason_pattern: properties["reason"]["pattern"].is_string(),
            longest_message: properties["message"]["maxLength"]
                .as_u64()
                .and_then(|most| most.try_into().ok()),
        }
    }

    /// The server refuses a whole status for one condition that does not fit, and the old one would then stand.
    pub fn fit(&self, condition: &mut Map<String, Value>, generation: &Value) {
        if let Some(Value::String(reason)) = condition.get_mut("reason").filter(|_| self.has_reason_pattern) {
            reason.retain(|letter| letter.is_ascii_alphanumeric() || "_,:".contains(letter));
            *reason = reason
                .trim_start_matches(|letter: char| !letter.is_ascii_alphabetic())
                .trim_end_matches([',', ':'])
                .into();
            condition.retain(|key, value| key != "reason" || value != "");
        }
        if let (Some(Value::String(message)), Some(most)) =
            (condition.get_mut("message"), self.longest_message)
        {
            message.truncate(message.floor_char_boundary(most));
        }
        for field in &self.required {
            let filler = match field.as_str() {
                "message" => Some("".into()),
                "reason" => Some("Unspecified".into()),
                "observedGeneration" => Some(generation.clone()),
                _ if field.ends_with("Time") => condition.get("lastTransitionTime").cloned(),
                _ => None,
            };
            if let Some(filler) = filler {
                condition.entry(field).or_insert(filler);
            }
        }
        // The server would prune the others, and every pass would write them again.
        condition.retain(|key, _| self.fields.as_ref().is_none_or(|fields| fields.contains(key)));
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_condition_gains_what_is_required_and_loses_what_is_not_allowed() {
        let item = json!({
            "required": ["reason", "message", "observedGeneration", "lastUpdateTime"],
            "properties": {"reason": {"pattern": "x"}, "message": {"maxLength": 3}, "observedGeneration": {}, "lastUpdateTime": {}},
        });
        let schema = json!({"properties": {"status": {"properties": {"conditions": {"items": item}}}}});
        for (given, reason, message) in [
            (json!({}), "Unspecified", ""),
            (json!({"reason": "InvalidID.Not Found:", "message": "longer"}), "InvalidIDNotFound", "lon"),
            (json!({"reason": "404"}), "Unspecified", ""),
        ] {
            let mut condition = given.as_object().unwrap().clone();
            condition.insert("lastTransitionTime".into(), "then".into());
            ConditionSchema::of(&schema).fit(&mut condition, &json!(7));
            let expected = json!({"reason": reason, "message": message, "observedGeneration": 7, "lastUpdateTime": "then"});
            assert_eq!(Value::from(condition), expected);
        }
    }
}
