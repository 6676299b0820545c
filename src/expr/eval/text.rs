//! Puts text together from its pieces.

use serde_json::Value;

use super::run::{Env, Stop, check_elements};
use crate::expr::analysis::flow::trace;
use crate::expr::ir::{BlockKind, Expr, Piece, Truth};
use crate::expr::value::{as_text, describe};

pub(super) fn render(pieces: &[Piece], env: Env) -> Result<String, Stop> {
    let mut text = String::new();
    write(pieces, env, &mut text).map(|()| text)
}

fn append(out: &mut String, text: &str, env: Env) -> Result<(), Stop> {
    env.run.make(text.len())?;
    out.push_str(text);
    Ok(())
}

fn write(pieces: &[Piece], env: Env, out: &mut String) -> Result<(), Stop> {
    env.run.work(pieces.len().max(1))?;
    for piece in pieces {
        match piece {
            Piece::Raw(text) => append(out, text, env)?,
            Piece::Insert(expr) => {
                let value = expr.require(env)?;
                let text = as_text(&value).ok_or_else(|| {
                    let (name, found) = (expr.name(), describe(&value));
                    Stop::Error(format!(
                        "{name} is {found}, which cannot be part of text; use `join` or `toJson`"
                    ))
                })?;
                let mask = env.run.scope.conceal(&|| trace(&[], |tracer| expr.trace(tracer)));
                append(out, mask.unwrap_or(&text), env)?;
            }
            Piece::Block { kind, subject, body, otherwise } => {
                let required = *kind == BlockKind::Each && otherwise.is_none();
                let value = if required { subject.require(env)? } else { subject.eval(env)? };
                match kind {
                    BlockKind::Each if repeat(subject, &value, body, env, out)? => {}
                    BlockKind::If if *value == true => write(body, env, out)?,
                    BlockKind::With if Truth::Subject.of(&value) => {
                        write(body, env.within(&env.turn(&value, None, 0, 1)), out)?
                    }
                    _ => write(otherwise.as_deref().unwrap_or_default(), env, out)?,
                }
            }
        }
    }
    Ok(())
}

/// Writes the body once for each element, and says whether there was any.
fn repeat(subject: &Expr, value: &Value, body: &[Piece], env: Env, out: &mut String) -> Result<bool, Stop> {
    let elements: Vec<(Option<&str>, &Value)> = match value {
        Value::Null => Vec::new(),
        Value::Array(items) => items.iter().map(|item| (None, item)).collect(),
        Value::Object(map) => map.iter().map(|(key, item)| (Some(key.as_str()), item)).collect(),
        _ => {
            let (name, found) = (subject.name(), describe(value));
            return Err(Stop::Error(format!("`#each` needs a list or a map, but {name} is {found}")));
        }
    };
    check_elements(elements.len(), "the subject of `#each`")?;
    for (index, (key, item)) in elements.iter().enumerate() {
        write(body, env.within(&env.turn(item, *key, index, elements.len())), out)?;
    }
    Ok(!elements.is_empty())
}
