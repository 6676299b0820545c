//! Moves fields to other paths. All the moves of one object happen at once, so two fields can swap their names.

use std::cmp::Reverse;

use serde_json::{Value, json};

use super::paths::{self, EACH, FieldPath, split_at_item};

/// Each pair is where a field is, and where it goes. Both paths go through the same lists.
#[derive(Default)]
pub struct Renames(Vec<[FieldPath; 2]>);

/// The moves within one object, or within each item of one list. Their paths start at that object or item.
pub struct Level<'a> {
    pub item: &'a [String],
    /// The innermost field comes first, so that it leaves the object around it before that moves.
    pub moves: Vec<[&'a [String]; 2]>,
}

impl Renames {
    pub fn new(mut pairs: Vec<[FieldPath; 2]>) -> Self {
        let depth = |path: &FieldPath| path.iter().filter(|step| *step == EACH).count();
        pairs.sort_by_cached_key(|[from, _]| {
            (Reverse(depth(from)), split_at_item(from).0.to_vec(), Reverse(from.len()))
        });
        Self(pairs)
    }

    pub fn reversed(&self) -> Self {
        Self::new(self.0.iter().map(|[from, to]| [to.clone(), from.clone()]).collect())
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn pairs(&self) -> &[[FieldPath; 2]] {
        &self.0
    }

    /// Returns where the field at this path ends up.
    pub fn follow(&self, path: &[String]) -> FieldPath {
        let moves = self.0.iter().filter(|[from, _]| path.starts_with(from));
        moves
            .max_by_key(|[from, _]| from.len())
            .map_or(path.into(), |[from, to]| [to, &path[from.len()..]].concat())
    }

    /// The items of the innermost lists come first, while the lists still have their old paths.
    pub fn levels(&self) -> impl Iterator<Item = Level<'_>> {
        self.0.chunk_by(|[one, _], [other, _]| split_at_item(one).0 == split_at_item(other).0).map(|pairs| {
            Level {
                item: pairs.first().map_or(&[], |[from, _]| split_at_item(from).0),
                moves: pairs.iter().map(|[from, to]| [split_at_item(from).1, split_at_item(to).1]).collect(),
            }
        })
    }

    /// `schema` is that of the result. An object that has lost its last field goes too, unless a default would bring it back.
    pub fn apply(&self, object: &mut Value, schema: &Value) {
        for Level { item, moves } in self.levels() {
            let stays = |inner: &[String]| {
                let path = [item, inner].concat();
                path.len() == 1 || paths::schema_at(schema, &self.follow(&path)).get("default").is_some()
            };
            paths::for_each(object, item, &mut |holder| {
                let taken = moves.iter().filter_map(|[from, to]| Some((*to, take(holder, from, 0, &stays)?)));
                let mut taken: Vec<_> = taken.collect();
                taken.sort_by_key(|(to, _)| to.len());
                for (to, value) in taken {
                    *to.iter().fold(&mut *holder, |holder, name| &mut as_object(holder)[name]) = value;
                }
            });
        }
    }
}

fn take(holder: &mut Value, path: &[String], at: usize, stays: &dyn Fn(&[String]) -> bool) -> Option<Value> {
    let (map, name) = (holder.as_object_mut()?, path.get(at)?);
    if at + 1 == path.len() {
        return map.remove(name);
    }
    let taken = take(map.get_mut(name)?, path, at + 1, stays)?;
    if map.get(name) == Some(&json!({})) && !stays(&path[..=at]) {
        map.remove(name);
    }
    Some(taken)
}

fn as_object(value: &mut Value) -> &mut Value {
    if !value.is_object() {
        *value = json!({});
    }
    value
}
