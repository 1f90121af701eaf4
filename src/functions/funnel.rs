//! `funnel`: every step of a user's winning attempts.

use std::sync::Arc;

use datafusion::arrow::array::{
    Array, ArrayRef, AsArray, Float64Builder, Int64Array, Int64Builder,
};
use datafusion::arrow::buffer::{BooleanBuffer, NullBuffer};
use datafusion::arrow::datatypes::DataType;
use datafusion::common::{Result, exec_err};

use super::Aggregate;
use super::report::{Lists, report, report_type};
use crate::kernel::attempt::{Attempts, Row, Rules};
use crate::kernel::event::{Label, MAX_CONDITIONS};
use crate::state::{
    Arguments, Budget, GroupState, Kind, Labeled, LabeledEvents, LabeledGroups, Parameter, Payload,
    Rows, Signature, events, from_ticks, option_type,
};

const WINDOW: Parameter = Parameter::constant("window");
const MODE: Parameter = Parameter::constant("mode");
const STEPS: Parameter = Parameter::conditions(MAX_CONDITIONS);
const OPTIONS: Parameter = Parameter::new(
    "options",
    Kind::Options(&[
        Parameter::new("hold", Kind::Label),
        Parameter::new("per", Kind::Label),
        Parameter::new("unless", Kind::Conditions),
        Parameter::new("carry", Kind::Label),
    ]),
);
const LABELS: [&str; 3] = ["hold", "per", "carry"];

pub static FUNNEL: Aggregate = report(
    Signature {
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
struct Funnel {
    attempts: Attempts,
    steps: usize,
    time_type: DataType,
    ticks_per_unit: f64,
    has_per: bool,
    has_carry: bool,
}

fn bind(arguments: &Arguments) -> Result<Box<dyn GroupState>> {
    let (rules, steps) = (arguments.parse(MODE.name, Rules::parse)?, arguments.conditions());
    let option = |name| option_type(arguments.data_type(OPTIONS.name), name);
    match option("unless") {
        Some(_) if rules.any_order => {
            return Err(arguments.refuse("unless", "has no meaning in the mode any_order"));
        }
        Some(DataType::FixedSizeList(_, length)) if *length as usize != steps - 1 => {
            return Err(arguments.refuse("unless", wrong_length(steps)));
        }
        _ => {}
    }
    let mut funnel = Funnel {
        attempts: Attempts::new(arguments.duration(WINDOW.name)?, rules, steps),
        steps,
        time_type: arguments.data_type(Parameter::TIME.name).clone(),
        ticks_per_unit: arguments.time_scale().ticks_per_unit() as f64,
        has_per: option("per").is_some(),
        has_carry: option("carry").is_some(),
    };
    if !arguments.has(OPTIONS.name) {
        return Ok(events(steps, false, move |mut users, budget| {
            let (mut output, mut rows) = (funnel.output(), row_buffer(users.longest, budget)?);
            let add = |events: &[_]| {
                rows.clear();
                rows.extend(events.iter().copied().map(Row::from));
                funnel.add(&rows, &mut output, budget)
            };
            users.map(|_| None, add).into_iter().collect::<Result<()>>()?;
            funnel.finish(output, None, budget)
        }));
    }
    let types = LABELS.map(|name| option(name).unwrap_or(&DataType::Null));
    LabeledEvents::boxed(
        types,
        move |rows| payload(rows, steps),
        move |users, budget| {
            let (mut output, mut rows) = (funnel.output(), row_buffer(users.longest(), budget)?);
            for user in users.iter() {
                rows.clear();
                rows.extend(user.map(|Labeled { event, word, labels: [hold, per, carry] }| Row {
                    event,
                    blocks: word,
                    hold,
                    per,
                    carry,
                }));
                rows.sort_unstable_by_key(|row| (row.hold, row.event.time, row.carry));
                funnel.add(&rows, &mut output, budget)?;
            }
            funnel.finish(output, Some(users), budget)
        },
    )
}

fn row_buffer<'a>(rows: usize, budget: &mut Budget) -> Result<Vec<Row<'a>>> {
    budget.spend(rows * size_of::<Row>())?;
    Ok(Vec::with_capacity(rows))
}

fn wrong_length(steps: usize) -> String {
    format!("must list {} conditions, one for each move from a step to the next", steps - 1)
}

fn payload(rows: &Rows, steps: usize) -> Result<Payload<3>> {
    let options = rows.columns[1].as_struct();
    let option = |name: &str| {
        let position =
            options.fields().iter().position(|field| field.name().eq_ignore_ascii_case(name));
        position.map(|position| options.column(position).clone())
    };
    let words = option("unless").map(|unless| blockers(&unless, steps)).transpose()?;
    let matters = BooleanBuffer::collect_bool(options.len(), |row| {
        rows.masks[0][row] != 0 || words.as_ref().is_some_and(|words| words[row] != 0)
    });
    let held = option("hold").and_then(|hold| hold.logical_nulls());
    Ok(Payload {
        labels: LABELS.map(option),
        words: words.map(Into::into),
        wanted: NullBuffer::union(Some(&matters.into()), held.as_ref()),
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

struct Output<'a> {
    lists: Lists,
    hit: Int64Builder,
    ts: Int64Builder,
    since_prev: Float64Builder,
    since_start: Float64Builder,
    per: Vec<Label<'a>>,
    entry: Vec<Label<'a>>,
    value: Vec<Label<'a>>,
}

impl Funnel {
    fn output<'a>(&self) -> Output<'a> {
        let labels = usize::from(self.has_per) + 2 * usize::from(self.has_carry);
        // Four numbers in growing vectors, and the step.
        let element_bytes = 5 * size_of::<i64>() + labels * size_of::<Label>();
        Output {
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
        &mut self,
        rows: &[Row<'a>],
        output: &mut Output<'a>,
        budget: &mut Budget,
    ) -> Result<()> {
        budget.scratch(self.attempts.scratch_bytes(rows))?;
        let winners = self.attempts.winners(rows);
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
                    output.value.push(reached.get(step).map_or(Label::NULL, |&(_, carry)| carry));
                }
            }
        }
        Ok(())
    }

    fn finish(
        &self,
        mut output: Output,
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
