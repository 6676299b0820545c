//! `krule schema`

/// Print the JSON Schema of rule files, for an editor
#[derive(clap::Args)]
#[command(after_help = "Example:
  krule schema > rule.schema.json
  Then start a rule with: # yaml-language-server: $schema=rule.schema.json")]
pub struct Args {}

pub fn run(_: Args) -> Result<(), super::Exit> {
    super::terminal::print(&format!("{:#}\n", crate::rule::json_schema()))
}
