//! `event_path` and `sequence_next_node`: the labels that a user went through.

use datafusion::arrow::array::Array;
use datafusion::common::Result;

use super::report::{Lists, MOST_ELEMENTS, report};
use super::{Aggregate, list_type};
use crate::kernel::choose;
use crate::kernel::event::{Label, MAX_CONDITIONS};
use crate::kernel::path::{Base, NextNode, Node, PathMode};
use crate::state::{
    Arguments, GroupState, Kind, Labeled, LabeledEvents, Parameter, Payload, Rows, Signature,
};

const MAX_LEN: Parameter = Parameter::constant("max_len");
const MODE: Parameter = Parameter::constant("mode");
const LABEL: Parameter = Parameter::new("label", Kind::Label);
const ANCHOR: Parameter = Parameter::new("anchor", Kind::Condition);
const VALUE: Parameter = Parameter::new("value", Kind::Label);

pub static EVENT_PATH: Aggregate = report(
    Signature {
        name: "event_path",
        forms: &[
            &[MAX_LEN, MODE, Parameter::TIME, LABEL],
            &[MAX_LEN, MODE, Parameter::TIME, LABEL, ANCHOR],
        ],
    },
    |types| list_type(types[3].clone()),
    bind_path,
);

pub static SEQUENCE_NEXT_NODE: Aggregate = Aggregate::new(
    Signature {
        name: "sequence_next_node",
        forms: &[&[
            Parameter::constant("direction"),
            Parameter::constant("base"),
            Parameter::TIME,
            VALUE,
            Parameter::conditions(MAX_CONDITIONS),
        ]],
    },
    |types| types[3].clone(),
    bind_next_node,
);

fn payload(rows: &Rows) -> Result<Payload<1>> {
    Ok(Payload {
        labels: [Some(rows.columns[1].clone())],
        words: None,
        wanted: rows.columns[1].logical_nulls(),
    })
}

fn nodes<'a>(user: impl Iterator<Item = Labeled<'a, 1>>) -> Vec<Node<'a>> {
    user.map(|row| (row.event, row.labels[0])).collect()
}

fn bind_path(arguments: &Arguments) -> Result<Box<dyn GroupState>> {
    let most = arguments.integer(MAX_LEN.name, 1..=MOST_ELEMENTS)?;
    let (mode, is_anchored) =
        (arguments.parse(MODE.name, PathMode::parse)?, arguments.has(ANCHOR.name));
    LabeledEvents::boxed([arguments.data_type(LABEL.name)], payload, move |users, budget| {
        budget.scratch(users.longest() * (size_of::<Node>() + 2 * size_of::<Label>()))?;
        let (mut lists, mut labels) = (Lists::new("event_path", size_of::<Label>()), Vec::new());
        for user in users.iter() {
            let path = mode.path(&mut nodes(user), most, is_anchored);
            lists.begin(path.len() as u64, budget)?;
            labels.extend(path);
        }
        lists.of_values(users.values(0, &labels, budget)?)
    })
}

fn bind_next_node(arguments: &Arguments) -> Result<Box<dyn GroupState>> {
    let forward = arguments
        .parse("direction", |name| choose(name, &[("forward", true), ("backward", false)]))?;
    let bases = [
        ("head", Base::Head),
        ("tail", Base::Tail),
        ("first_match", Base::FirstMatch),
        ("last_match", Base::LastMatch),
    ];
    let (base, steps) =
        (arguments.parse("base", |name| choose(name, &bases))?, arguments.conditions() - 1);
    match base {
        Base::Head if !forward => {
            return Err(arguments.refuse("base", "head needs the direction forward"));
        }
        Base::Tail if forward => {
            return Err(arguments.refuse("base", "tail needs the direction backward"));
        }
        Base::FirstMatch | Base::LastMatch if steps == 0 => {
            return Err(arguments.refuse(
                "base",
                "first_match or last_match needs a condition after the base condition",
            ));
        }
        _ => {}
    }
    let walk = NextNode { forward, base, steps };
    LabeledEvents::boxed([arguments.data_type(VALUE.name)], payload, move |users, budget| {
        budget.scratch(users.longest() * size_of::<Node>())?;
        let next = users.iter().map(|user| walk.find(&mut nodes(user)).unwrap_or(Label::NULL));
        users.values(0, &Vec::from_iter(next), budget)
    })
}
