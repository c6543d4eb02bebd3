//! `pennant crds`.

use anyhow::Result;
use clap::{
    Args,
    builder::{PossibleValue, PossibleValuesParser, TypedValueParser},
};
use pennant_api::Side;

use crate::{ops::install::objects, output};

#[derive(Args)]
pub struct CrdsArgs {
    #[arg(value_parser = side())]
    side: Side,
}

fn side() -> impl TypedValueParser<Value = Side> {
    let sides = [
        PossibleValue::new("hub").help("The management cluster"),
        PossibleValue::new("agent").help("A managed cluster"),
    ];
    PossibleValuesParser::new(sides).map(|name| {
        if name == "hub" {
            Side::Hub
        } else {
            Side::Agent
        }
    })
}

pub fn run(args: &CrdsArgs) -> Result<()> {
    output::yaml(&[args.side.crds(), objects::policies(args.side)?].concat())
}
