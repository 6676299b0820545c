//! Converts objects between the versions of a defined kind.
//!
//! Each former version has one [`Conversion`], to and from the current version. Two former versions meet in the current one.
//! A conversion moves the renamed fields, maps values, lays its template over the result, and drops what the other version's
//! schema lacks.
//!
//! # Invariants
//!
//! - An object that is converted and converted back is the same. What the other version cannot hold is [kept](kept) in an annotation.
//! - A conversion reads nothing but its object, so every replica gives the same answer.
//! - Any field may be missing. To work out an apply, the API server converts parts of objects.

mod kept;
mod managers;
pub mod paths;
pub mod renames;
#[cfg(test)]
mod tests;

use std::collections::BTreeMap;
use std::sync::Arc;

use serde_json::{Map, Value};

use super::values::{mark_fractions, prune, violations};
use crate::expr::{Language, Path, Scope, Stop, Tree, equal, merge};
use crate::object::items;
use crate::object::tracking::KEPT_ANNOTATION;
use crate::rule::Constants;
use crate::rule::reader::Reader;
use crate::yaml::{self, Source};
use paths::FieldPath;
use renames::Renames;

/// On a CRD, this annotation declares its conversions. They so outlast the rule, and are the same for every replica.
pub const DECLARATION: &str = "krule.dev/conversions";
const ENVELOPE: [&str; 3] = ["apiVersion", "kind", "metadata"];

/// One direction of a conversion.
#[derive(Default)]
pub struct Direction {
    pub renamed: Renames,
    /// Each path is the field's in the version that is converted from.
    pub mapped: Vec<(FieldPath, BTreeMap<String, String>)>,
    pub template: Option<Tree>,
}

#[derive(Default)]
pub struct Conversion {
    pub to_current: Direction,
    pub from_current: Direction,
    pub language: Language,
    /// The author knows that the current version cannot hold these fields of the former one.
    pub kept: Vec<FieldPath>,
}

pub struct Converter {
    current: String,
    /// This has the `openAPIV3Schema` and the conversion of each version. That of the current one changes nothing.
    versions: BTreeMap<String, (Value, Arc<Conversion>)>,
}

impl Direction {
    pub fn is_empty(&self) -> bool {
        self.renamed.is_empty() && self.mapped.is_empty() && self.template.is_none()
    }

    /// Maps values and moves fields. `schema` is that of the result.
    pub fn rearrange(&self, object: &mut Value, schema: &Value) {
        for (path, values) in &self.mapped {
            paths::for_each(object, path, &mut |value| {
                if let Some(mapped) = value.as_str().and_then(|text| values.get(text)) {
                    *value = mapped.as_str().into();
                }
            });
        }
        self.renamed.apply(object, schema);
    }

    /// Returns all of the converted object but its envelope.
    pub fn apply(
        &self,
        object: &Value,
        [from, to]: [&Value; 2],
        language: Language,
    ) -> Result<Value, String> {
        let mut body = body_of(object);
        self.rearrange(&mut body, to);
        if let Some(template) = &self.template {
            let mut subject = object.clone();
            if language == Language::Cel {
                mark_fractions(from, &mut subject);
            }
            drop_other_types(to, &mut body);
            let scope = Subject(&subject, Constants::new(&Value::Null, &Value::Null));
            match template.eval(&scope) {
                Ok(fields) => merge(&mut body, body_of(&fields.unwrap_or_default())),
                Err(Stop::Error(cause) | Stop::Missing(cause)) => return Err(cause),
                Err(Stop::Blocked) => return Err("it reads more than `self`".into()),
            }
        }
        prune(to, &mut body);
        Ok(body)
    }
}

struct Subject<'a>(&'a Value, Constants<'a>);

impl Scope for Subject<'_> {
    fn resolve(&self, _: &Path, _uncached: bool) -> Result<&Value, Stop> {
        Ok(self.0)
    }

    fn missing(&self, path: &Path) -> Result<(), Stop> {
        Err(Stop::Missing(format!("`{path}` is missing")))
    }

    fn allows_gaps(&self) -> bool {
        true
    }

    fn spend(&self, units: usize) -> Result<(), Stop> {
        self.1.spend(units)
    }
}

fn body_of(object: &Value) -> Value {
    let fields =
        object.as_object().into_iter().flatten().filter(|(key, _)| !ENVELOPE.contains(&key.as_str()));
    fields.map(|(key, value)| (key.clone(), value.clone())).collect::<Map<_, _>>().into()
}

/// A field may have one name and another type in each version. Only the template can then give its value.
fn drop_other_types(schema: &Value, value: &mut Value) {
    match value {
        Value::Object(map) => map.retain(|name, value| {
            let field = super::values::field_of(schema, name);
            drop_other_types(field, value);
            super::values::misfit_of_type(field, value).is_none()
        }),
        Value::Array(list) => list.iter_mut().for_each(|item| drop_other_types(&schema["items"], item)),
        _ => {}
    }
}

/// Returns `v1` of an object or an entry whose `apiVersion` is `example.com/v1`.
pub fn version_of(object: &Value) -> &str {
    object["apiVersion"].as_str().and_then(|text| text.rsplit('/').next()).unwrap_or_default()
}

impl Converter {
    pub fn new(
        current: &str,
        schema: Value,
        former: impl Iterator<Item = (String, (Value, Arc<Conversion>))>,
    ) -> Self {
        let own = (current.to_owned(), (schema, Arc::default()));
        Self { current: current.into(), versions: former.chain([own]).collect() }
    }

    /// Reads the conversions that a CRD declares. With none, its versions differ only in name.
    pub fn of_crd(crd: &Value) -> Result<Self, String> {
        let text = crd["metadata"]["annotations"][DECLARATION].as_str().unwrap_or("{}");
        let source = Source { name: DECLARATION.into(), text: text.into() };
        let documents = yaml::parse(&source).map_err(|mistake| mistake.message)?;
        let declared = documents.first().ok_or("it is empty")?;
        let mut reader = Reader::default();
        reader.language = Language::of(Some(declared));
        let all = items(&crd["spec"]["versions"]);
        let stored = all.iter().find(|version| version["storage"] == true).and_then(|it| it["name"].as_str());
        let current =
            declared.get("current").and_then(yaml::Node::as_str).or(stored).unwrap_or_default().into();
        let mut versions = BTreeMap::new();
        for version in all {
            let name = version["name"].as_str().unwrap_or_default();
            let node = declared.get("formerVersions").and_then(|versions| versions.get(name));
            let conversion =
                node.map(|node| super::versions::conversion(&mut reader, node)).unwrap_or_default();
            versions.insert(name.into(), (version["schema"]["openAPIV3Schema"].clone(), conversion.into()));
        }
        reader.errors.pop().map_or(Ok(Self { current, versions }), |mistake| Err(mistake.message))
    }

    pub fn current(&self) -> &str {
        &self.current
    }

    pub fn has(&self, version: &str) -> bool {
        self.versions.contains_key(version)
    }

    pub fn keeps_fields_of(&self, version: &str) -> bool {
        self.versions.get(version).is_some_and(|(_, conversion)| !conversion.kept.is_empty())
    }

    /// Returns the current path of a version's field.
    pub fn follow(&self, version: &str, field: &[String]) -> FieldPath {
        self.versions
            .get(version)
            .map_or(field.into(), |(_, conversion)| conversion.to_current.renamed.follow(field))
    }

    fn version(&self, name: &str) -> Result<&(Value, Arc<Conversion>), String> {
        self.versions.get(name).ok_or_else(|| format!("the kind has no version `{name}`"))
    }

    /// The error quotes no value.
    pub fn convert(&self, mut object: Value, to: &str) -> Result<Value, String> {
        if version_of(&object) != to && version_of(&object) != self.current {
            object = self.step(object, &self.current)?;
        }
        if version_of(&object) == to { Ok(object) } else { self.step(object, to) }
    }

    /// Converts to or from the current version.
    fn step(&self, mut object: Value, to: &str) -> Result<Value, String> {
        let from = version_of(&object).to_owned();
        let mut notes = kept::take(&mut object);
        let mut converted = self.plain(&object, to)?;
        if let Some(note) = notes.remove(to) {
            converted = self.restored(converted, &note, &from)?;
        }
        // An object that could not be converted back could not be read by the client that has written it.
        let back = self.plain(&converted, &from)?;
        notes.remove(&from);
        notes.extend(kept::note(&body_of(&object), &body_of(&back)).map(|note| (from, note)));
        converted["metadata"] = object["metadata"].take();
        kept::put(&mut converted, notes);
        Ok(converted)
    }

    /// Any client can write a note, and the API server validates only the version that the client has sent. So a note may
    /// change nothing that this version shows, and must fit the schema of the other.
    fn restored(&self, plain: Value, note: &Value, from: &str) -> Result<Value, String> {
        let to = version_of(&plain).to_owned();
        let (schema, shown) = (&self.version(&to)?.0, self.plain(&plain, from)?);
        let known = violations(schema, &Value::Null, &plain);
        let restore = |object: &Value, note: &Value| {
            let restored = kept::restored(note, object, schema);
            if !self.plain(&restored, from).is_ok_and(|back| equal(&back, &shown)) {
                return Ok(None);
            }
            match violations(schema, &Value::Null, &restored)
                .into_iter()
                .find(|it| !it.is_absence() && !known.contains(it))
            {
                // Refusing the write loses nothing. A failure in the other direction would fail every list.
                Some(misfit) if to == self.current => {
                    Err(format!("in the annotation `{KEPT_ANNOTATION}`, {misfit}"))
                }
                misfit => Ok(Some(restored).filter(|_| misfit.is_none())),
            }
        };
        match restore(&plain, note)? {
            Some(whole) => Ok(whole),
            None => kept::pieces(note)
                .try_fold(plain.clone(), |object, piece| Ok(restore(&object, &piece)?.unwrap_or(object))),
        }
    }

    /// Converts to or from the current version by the declarations alone. Of the metadata, only the name is carried over.
    fn plain(&self, object: &Value, to: &str) -> Result<Value, String> {
        let from = version_of(object);
        let ((source, up), (target, down)) = (self.version(from)?, self.version(to)?);
        let (key, direction, language) = match to == self.current {
            true => ("toCurrent", &up.to_current, up.language),
            false => ("fromCurrent", &down.from_current, down.language),
        };
        let former = if to == self.current { from } else { to };
        let converted = direction.apply(object, [source, target], language);
        let mut converted = converted.map_err(|cause| format!("`{key}` of {former} fails: {cause}"))?;
        let group =
            object["apiVersion"].as_str().and_then(|text| text.strip_suffix(from)).unwrap_or_default();
        (converted["apiVersion"], converted["kind"]) =
            (format!("{group}{to}").into(), object["kind"].clone());
        let names = ["name", "namespace"]
            .into_iter()
            .filter_map(|key| Some((key, object["metadata"].get(key)?.clone())));
        converted["metadata"] = names.collect();
        Ok(converted)
    }

    /// Returns a field of a former version's object that only the annotation would bring back, although it is not
    /// listed as `kept`. The rule would not see what it says.
    pub fn loss(&self, object: &Value) -> Result<Option<String>, String> {
        let from = version_of(object);
        let conversion = &self.version(from)?.1;
        let back = self.plain(&self.plain(object, &self.current)?, from)?;
        let mapped = conversion.to_current.mapped.iter().map(|(path, _)| path);
        let excused: Vec<&FieldPath> = conversion.kept.iter().chain(mapped).collect();
        Ok(first_loss(&body_of(object), &back, &mut Vec::new(), &excused))
    }
}

fn first_loss(value: &Value, back: &Value, at: &mut FieldPath, excused: &[&FieldPath]) -> Option<String> {
    if excused.iter().any(|path| paths::leads_into(path, at)) {
        return None;
    }
    let inner: Vec<(&str, &Value, &Value)> = match value {
        Value::Object(map) => map.iter().map(|(name, value)| (name.as_str(), value, &back[name])).collect(),
        Value::Array(list) => {
            list.iter().enumerate().map(|(index, item)| (paths::EACH, item, &back[index])).collect()
        }
        _ => return (!equal(value, back)).then(|| paths::show(at)),
    };
    inner.into_iter().find_map(|(step, value, back)| {
        at.push(step.into());
        let found = first_loss(value, back, at, excused);
        at.pop();
        found
    })
}
