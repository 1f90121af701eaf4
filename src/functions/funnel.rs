//! `funnel`: every step of a user's winning attempts.

use std::sync::Arc;

use datafusion::arrow::array::{
    Array, ArrayRef, AsArray, Float64Builder, Int64Array, Int64Builder,
};
use datafusion::arrow::buffer::{BooleanBuffer, NullBuffer};
use datafusion::arrow::datatypes::DataType;
use datafusion::common::{Result, exec_err};

use super::aggregate::AggregateSpec;
use super::report::{Lists, report, report_type};
use crate::call::{Arguments, Parameter, Role, Syntax, from_ticks, option_type};
use crate::kernel::event::{LabelBytes, MAX_CONDITIONS};
use crate::kernel::funnel::{Attempts, FunnelRow, Mode, PlainAttempts, Winners};
use crate::state::{
    BoundCall, Budget, InputRows, Labeled, LabeledEvents, LabeledGroups, NeededRows, Payload,
    events,
};

const WINDOW: Parameter = Parameter::constant("window");
const MODE: Parameter = Parameter::constant("mode");
const STEPS: Parameter = Parameter::conditions(MAX_CONDITIONS);
const OPTIONS: Parameter = Parameter::new(
    "options",
    Role::Options(&[
        Parameter::new("hold", Role::Label),
        Parameter::new("per", Role::Label),
        Parameter::new("unless", Role::Conditions),
        Parameter::new("carry", Role::Label),
    ]),
);
const LABELS: [&str; 3] = ["hold", "per", "carry"];

pub static FUNNEL: AggregateSpec = report(
    Syntax {
        name: "funnel",
        forms: &[
            &[WINDOW, MODE, Parameter::TIME, STEPS],
            &[WINDOW, MODE, Parameter::TIME, STEPS, OPTIONS],
        ],
    },
    returns,
    bind,
);

fn returns(types: &[DataType]) -> DataType {
    let optional = |field, option| {
        option_type(&types[types.len() - 1], option).map(|data_type| (field, data_type.clone()))
    };
    let always = [
        ("step", DataType::Int64),
        ("hit", DataType::Int64),
        ("ts", types[2].clone()),
        ("since_prev", DataType::Float64),
        ("since_start", DataType::Float64),
    ];
    report_type(
        optional("per", "per")
            .into_iter()
            .chain(always)
            .chain(optional("entry", "carry"))
            .chain(optional("value", "carry"))
            .chain([("reached", DataType::Int64)]),
    )
}

#[derive(Clone)]
struct FunnelReport {
    steps: usize,
    time_type: DataType,
    ticks_per_unit: f64,
    has_per: bool,
    has_carry: bool,
}

fn bind(arguments: &Arguments) -> Result<BoundCall> {
    let (mode, steps) = (arguments.parse(MODE.name, Mode::parse)?, arguments.conditions());
    if mode.forbids_rows() {
        return Err(arguments.refuse(
            MODE.name,
            "cannot forbid rows between steps, because that depends on the order of tied rows, and \
             funnel goes by times alone: use the option unless, or window_funnel for the depth",
        ));
    }
    let option = |name| option_type(arguments.data_type(OPTIONS.name), name);
    match option("unless") {
        Some(_) if mode.any_order() => {
            return Err(arguments.refuse("unless", "has no meaning in the mode any_order"));
        }
        Some(DataType::FixedSizeList(_, length)) if *length as usize != steps - 1 => {
            return Err(arguments.refuse("unless", wrong_length(steps)));
        }
        _ => {}
    }
    let mut attempts = Attempts::new(arguments.duration(WINDOW.name)?, mode, steps);
    let funnel = FunnelReport {
        steps,
        time_type: arguments.data_type(Parameter::TIME.name).clone(),
        ticks_per_unit: arguments.time_scale().ticks_per_unit() as f64,
        has_per: option("per").is_some(),
        has_carry: option("carry").is_some(),
    };
    if !arguments.has(OPTIONS.name) {
        let mut attempts = PlainAttempts::from(attempts);
        return Ok(events(steps, NeededRows::WithCondition, move |mut users, budget| {
            let mut output = funnel.output();
            users.run(&mut attempts, budget, |winners, budget| {
                funnel.add(winners, &mut output, budget)
            })?;
            funnel.finish(output, None, budget)
        }));
    }
    // A row that meets no step may still block a move.
    let needs =
        if option("unless").is_some() { NeededRows::All } else { NeededRows::WithCondition };
    let types = LABELS.map(|name| option(name).unwrap_or(&DataType::Null));
    LabeledEvents::bind(
        types,
        needs,
        move |rows| payload(rows, steps),
        move |users, budget| {
            let mut output = funnel.output();
            users.run(row, &mut attempts, budget, |winners, budget| {
                funnel.add(winners, &mut output, budget)
            })?;
            funnel.finish(output, Some(users), budget)
        },
    )
}

fn row(Labeled { event, word, labels: [hold, per, carry] }: Labeled<'_, 3>) -> FunnelRow<'_> {
    FunnelRow { event, blocks: word, hold, per, carry }
}

fn wrong_length(steps: usize) -> String {
    format!("must list {} conditions, one for each move from a step to the next", steps - 1)
}

fn payload(rows: &InputRows, steps: usize) -> Result<Payload<3>> {
    let options = rows.columns[1].as_struct();
    let option = |name: &str| {
        let position =
            options.fields().iter().position(|field| field.name().eq_ignore_ascii_case(name));
        position.map(|position| options.column(position).clone())
    };
    let words = option("unless").map(|unless| blockers(&unless, steps)).transpose()?;
    let steps_or_blocks = words.as_ref().map(|blocks| {
        NullBuffer::new(BooleanBuffer::collect_bool(blocks.len(), |row| {
            rows.masks[0][row] | blocks[row] != 0
        }))
    });
    let held = option("hold").and_then(|hold| hold.logical_nulls());
    Ok(Payload {
        labels: LABELS.map(option),
        words: words.map(Into::into),
        wanted: NullBuffer::union(steps_or_blocks.as_ref(), held.as_ref()),
    })
}

fn blockers(unless: &ArrayRef, steps: usize) -> Result<Vec<u64>> {
    let lists =
        datafusion::arrow::compute::cast(unless, &DataType::new_list(DataType::Boolean, true))?;
    let (lists, met) = (lists.as_list::<i32>(), lists.as_list::<i32>().values().as_boolean());
    let mask = |(row, bounds): (usize, &[i32])| match (bounds[0] as usize, bounds[1] as usize) {
        _ if lists.is_null(row) => Ok(0),
        (start, end) if end - start == steps - 1 => Ok((start..end).rfold(0, |mask, index| {
            mask << 1 | u64::from(met.is_valid(index) && met.value(index))
        })),
        _ => exec_err!("funnel: unless {}", wrong_length(steps)),
    };
    lists.value_offsets().windows(2).enumerate().map(mask).collect()
}

struct FunnelColumns<'a> {
    lists: Lists,
    hit: Int64Builder,
    ts: Int64Builder,
    since_prev: Float64Builder,
    since_start: Float64Builder,
    per: Vec<LabelBytes<'a>>,
    entry: Vec<LabelBytes<'a>>,
    value: Vec<LabelBytes<'a>>,
}

impl FunnelReport {
    fn output<'a>(&self) -> FunnelColumns<'a> {
        let labels = usize::from(self.has_per) + 2 * usize::from(self.has_carry);
        // Four numbers in growing vectors, and the step.
        let element_bytes = 5 * size_of::<i64>() + labels * size_of::<LabelBytes>();
        FunnelColumns {
            lists: Lists::new("funnel", element_bytes),
            hit: Int64Builder::with_capacity(0),
            ts: Int64Builder::with_capacity(0),
            since_prev: Float64Builder::with_capacity(0),
            since_start: Float64Builder::with_capacity(0),
            per: Vec::new(),
            entry: Vec::new(),
            value: Vec::new(),
        }
    }

    fn add<'a>(
        &self,
        winners: Winners<'a>,
        output: &mut FunnelColumns<'a>,
        budget: &mut Budget,
    ) -> Result<()> {
        output.lists.begin((winners.len() * self.steps) as u64, budget)?;
        for (per, reached) in winners {
            for step in 0..self.steps {
                let time = reached.get(step).map(|&(time, _)| time);
                let since = |earlier: usize| {
                    Some(time?.abs_diff(reached[earlier].0) as f64 / self.ticks_per_unit)
                };
                output.hit.append_option((step <= reached.len()).then_some(time.is_some().into()));
                output.ts.append_option(time);
                output.since_prev.append_option(step.checked_sub(1).and_then(since));
                output.since_start.append_option(since(0));
                output.per.extend(self.has_per.then_some(per));
                if self.has_carry {
                    output.entry.push(reached[0].1);
                    output
                        .value
                        .push(reached.get(step).map_or(LabelBytes::NULL, |&(_, carry)| carry));
                }
            }
        }
        Ok(())
    }

    fn finish(
        &self,
        mut output: FunnelColumns,
        labeled: Option<&LabeledGroups<3>>,
        budget: &mut Budget,
    ) -> Result<ArrayRef> {
        let hit = output.hit.finish();
        // A builder writes 0 under a NULL, so the two columns share their numbers.
        let reached = Int64Array::new(hit.values().clone(), None);
        let mut columns: Vec<(_, ArrayRef)> = vec![
            (
                "step",
                Arc::new(Int64Array::from(Vec::from_iter(
                    (1..=self.steps as i64).cycle().take(hit.len()),
                ))),
            ),
            ("hit", Arc::new(hit)),
            ("ts", from_ticks(output.ts.finish(), &self.time_type)?),
            ("since_prev", Arc::new(output.since_prev.finish())),
            ("since_start", Arc::new(output.since_start.finish())),
        ];
        if let Some(labeled) = labeled.filter(|_| self.has_per) {
            columns.insert(0, ("per", labeled.values(1, &output.per, budget)?));
        }
        if let Some(labeled) = labeled.filter(|_| self.has_carry) {
            columns.extend([
                ("entry", labeled.values(2, &output.entry, budget)?),
                ("value", labeled.values(2, &output.value, budget)?),
            ]);
        }
        columns.push(("reached", Arc::new(reached)));
        output.lists.of_structs(columns)
    }
}
