//! Replaces the calls in a syntax tree by what their rewrites say.

use std::any::{Any, TypeId};
use std::collections::HashSet;
use std::sync::LazyLock;

use datafusion::common::{DataFusionError, Result, plan_err};
use datafusion::execution::{FunctionRegistry, SessionState, SessionStateDefaults};
use datafusion::logical_expr::registry::MemoryFunctionRegistry;
use datafusion::logical_expr::{AggregateUDF, ScalarUDF};
use datafusion::sql::parser::Statement;
use datafusion::sql::sqlparser::ast::{
    BinaryOperator, CastKind, CeilFloorKind, DataType, DuplicateTreatment, Expr, Function,
    FunctionArgumentClause, FunctionArguments, Ident, LambdaFunction, Select, SelectItem,
    TrimWhereField, UnaryOperator, Value, VisitorMut,
};

use super::typed::typed_call;
use super::{Rule, form, forms};
use crate::dialect::lambda::Lambda;
use crate::dialect::tree::{
    Flow, Placeholders, call, call_of, copy, flow, for_each_expr, name_parts, template, text, walk,
    written_text,
};
use crate::functions::scalar::Udf;

pub fn expand(statement: &mut Statement, state: &SessionState) -> Result<()> {
    walk(statement, &mut Expander { state })
}

struct Expander<'a> {
    state: &'a SessionState,
}

impl VisitorMut for Expander<'_> {
    type Break = DataFusionError;

    /// A column is headed by the call as it was written.
    fn pre_visit_select(&mut self, select: &mut Select) -> Flow {
        select.selection.iter_mut().for_each(as_condition);
        let mut headers = HashSet::new();
        for item in &mut select.projection {
            let SelectItem::UnnamedExpr(expr) = item else { continue };
            let mut is_rewritten = false;
            flow(for_each_expr(expr, |part| {
                is_rewritten |= self.hides_its_name(part);
                Ok(())
            }))?;
            if is_rewritten {
                let mut header = expr.to_string();
                while !headers.insert(header.clone()) {
                    header.push('_');
                }
                let alias = Ident::with_quote('"', header);
                *item = SelectItem::ExprWithAlias { expr: expr.clone(), alias };
            }
        }
        Flow::Continue(())
    }

    fn post_visit_expr(&mut self, expr: &mut Expr) -> Flow {
        if let Expr::Convert {
            expr: value,
            data_type: Some(to),
            charset: None,
            is_try: false,
            ..
        } = expr
        {
            let (value, data_type) = (std::mem::replace(&mut **value, text("")).into(), to.clone());
            *expr = Expr::Cast {
                kind: CastKind::Cast,
                expr: value,
                data_type,
                array: false,
                format: None,
            };
        }
        if let Expr::Cast { expr: value, data_type, .. } = expr
            && matches!(
                data_type,
                DataType::String(_) | DataType::Varchar(_) | DataType::Text | DataType::Char(_)
            )
            && !matches!(**value, Expr::Value(_))
        {
            wrap("_printable", value);
        }
        match expr {
            Expr::Like { expr: value, .. } | Expr::ILike { expr: value, .. } => {
                wrap("_text", value)
            }
            Expr::Function(function)
                if function.name.to_string().eq_ignore_ascii_case("coalesce")
                    && let Some((name, arguments)) = call(function)
                    && arguments.iter().any(|argument| written_text(argument).is_some())
                    && !self.is_hosts(&name) =>
            {
                *expr = typed_call("_coalesce", arguments);
            }
            Expr::UnaryOp { op: UnaryOperator::Not, expr: flag } => as_condition(flag),
            Expr::BinaryOp { left, op: BinaryOperator::And | BinaryOperator::Or, right } => {
                [left, right].into_iter().for_each(|flag| as_condition(flag))
            }
            _ => {}
        }
        flow(self.expand(expr, ""))
    }
}

fn wrap(rewrite: &str, value: &mut Expr) {
    *value = typed_call(rewrite, [std::mem::replace(value, text(""))]);
}

/// As in MySQL, a column of numbers or a written number holds unless it is 0.
fn as_condition(flag: &mut Expr) {
    let is_number =
        matches!(flag, Expr::Value(written) if matches!(written.value, Value::Number(..)));
    if is_number || name_parts(flag).is_some() {
        wrap("_condition", flag);
    }
}

impl Expander<'_> {
    fn hides_its_name(&self, expr: &Expr) -> bool {
        match expr {
            Expr::Function(function) => call(function).is_some_and(|(name, arguments)| {
                let keeps_name =
                    matches!((name.as_str(), arguments.len()), ("sum" | "avg" | "count", 1));
                !keeps_name && form(&name, arguments.len()).is_some() && !self.is_hosts(&name)
            }),
            Expr::Substring { .. } | Expr::RLike { .. } | Expr::Trim { .. } => true,
            Expr::Floor { field, .. } | Expr::Ceil { field, .. } => {
                matches!(field, CeilFloorKind::Scale(_))
            }
            Expr::InSubquery { .. } | Expr::Exists { .. } | Expr::Subquery(_) => true,
            _ => false,
        }
    }

    /// Inside the rewrite of `own`, that name means the registered function.
    fn expand(&self, expr: &mut Expr, own: &str) -> Result<()> {
        if let Some(plain) = as_call(expr)? {
            *expr = plain;
            return self
                .expand(if let Expr::UnaryOp { expr, .. } = expr { expr } else { expr }, own);
        }
        let Expr::Function(function) = expr else { return Ok(()) };
        let Some((name, mut arguments)) = call(function) else { return Ok(()) };
        if name == own || forms(&name).is_empty() || (own.is_empty() && self.is_hosts(&name)) {
            return Ok(());
        }
        arguments.extend(take_separator(function));
        if !forms(&name).iter().any(|(rewrite, _)| matches!(rewrite.rule, Rule::Lambdas(_))) {
            arguments = map_lambda(&name, arguments)?;
        }
        let windowed =
            function.over.as_ref().and_then(|_| form(&format!("_{name}_over"), arguments.len()));
        let Some((rewrite, unit)) = windowed.or_else(|| form(&name, arguments.len())) else {
            return if self.is_registered(&name) { Ok(()) } else { refuse_arity(&name) };
        };
        let sql = match rewrite.rule {
            Rule::Sql(sql) => sql.replace("{unit}", unit).replace("{name}", &name),
            Rule::Written(sql) => {
                let Some(sql) = sql(&arguments) else { return Ok(()) };
                sql
            }
            Rule::Alias(name) => {
                function.name = vec![Ident::new(name)].into();
                return self.expand(expr, own);
            }
            Rule::Lambdas(make) => {
                *expr = make(&arguments)?;
                return Ok(());
            }
            Rule::Typed(_) => {
                refuse_clauses(&name, function)?;
                *expr = typed_call(&name, arguments);
                return Ok(());
            }
        };
        let (mut body, mut values) = (template(&sql)?, Placeholders::new(&arguments));
        let mut is_aggregate = false;
        for_each_expr(&mut body, |part| self.expand(part, &name))?;
        // Each part is visited after those inside it, so no argument or clause is taken for the rewrite's.
        for_each_expr(&mut body, |part| {
            match part {
                Expr::Function(inner) if self.is_aggregate(inner) => {
                    is_aggregate = true;
                    pass_clauses(function, inner);
                }
                _ => values.substitute(part)?,
            }
            Ok(())
        })?;
        if !is_aggregate {
            refuse_clauses(&name, function)?;
        }
        *expr = body;
        Ok(())
    }

    fn is_aggregate(&self, function: &Function) -> bool {
        self.state.aggregate_functions().contains_key(&function.name.to_string())
    }

    fn is_registered(&self, name: &str) -> bool {
        self.state.scalar_functions().contains_key(name)
            || self.state.aggregate_functions().contains_key(name)
    }

    /// A function that the host has registered keeps its name.
    fn is_hosts(&self, name: &str) -> bool {
        fn scalar(function: &ScalarUDF) -> TypeId {
            (function.inner().as_ref() as &dyn Any).type_id()
        }
        fn aggregate(function: &AggregateUDF) -> TypeId {
            (function.inner().as_ref() as &dyn Any).type_id()
        }
        static STOCK: LazyLock<HashSet<TypeId>> = LazyLock::new(|| {
            let mut json = MemoryFunctionRegistry::new();
            // It has registered its functions by the time that it finds no room for its planner.
            let _ = datafusion_functions_json::register_all(&mut json);
            let json = json.udfs().into_iter().filter_map(|name| json.udf(&name).ok());
            let scalars = SessionStateDefaults::default_scalar_functions().into_iter().chain(json);
            let aggregates = SessionStateDefaults::default_aggregate_functions();
            scalars.map(|f| scalar(&f)).chain(aggregates.iter().map(|f| aggregate(f))).collect()
        });
        let function = self.state.scalar_functions().get(name).filter(|f| Udf::of(f).is_none());
        let kind = function.map(|f| scalar(f));
        let kind =
            kind.or_else(|| self.state.aggregate_functions().get(name).map(|f| aggregate(f)));
        kind.is_some_and(|kind| !STOCK.contains(&kind))
    }
}

/// The call for something that has a syntax of its own.
fn as_call(expr: &Expr) -> Result<Option<Expr>> {
    let own = |part: &Expr| part.clone();
    Ok(Some(match expr {
        Expr::Substring { expr, substring_from, substring_for, .. } => {
            let start = substring_from.as_deref().map_or_else(|| template("1"), |e| Ok(own(e)))?;
            let length = substring_for.as_deref().map(own);
            call_of("mid", [own(expr), start].into_iter().chain(length))
        }
        Expr::Floor { expr, field: CeilFloorKind::Scale(digits) } => {
            call_of("dfloor", [own(expr), Expr::value(digits.clone())])
        }
        Expr::Ceil { expr, field: CeilFloorKind::Scale(digits) } => {
            call_of("dceil", [own(expr), Expr::value(digits.clone())])
        }
        Expr::RLike { negated, expr, pattern, .. } => {
            let test = call_of("regexp", [own(expr), own(pattern)]);
            match negated {
                true => Expr::UnaryOp { op: UnaryOperator::Not, expr: Box::new(test) },
                false => test,
            }
        }
        Expr::Trim { expr, trim_where, trim_what, trim_characters } => {
            let name = match trim_where {
                Some(TrimWhereField::Leading) => "ltrim",
                Some(TrimWhereField::Trailing) => "rtrim",
                _ => "_trim",
            };
            let what = trim_what.as_deref().into_iter().chain(trim_characters.iter().flatten());
            call_of(name, [own(expr)].into_iter().chain(what.cloned()))
        }
        Expr::Interval(interval) if interval.last_field.is_none() => {
            let Some(unit) = &interval.leading_field else { return Ok(None) };
            let unit = unit.to_string().to_lowercase();
            let count = match interval.value.as_ref() {
                Expr::UnaryOp { expr, .. } => expr,
                count => count,
            };
            if matches!(count, Expr::Value(count) if !count.to_string().starts_with(['$', '?']))
                && unit != "quarter"
            {
                return Ok(None);
            }
            call_of("_interval", [text(&unit), own(&interval.value)])
        }
        _ => return Ok(None),
    }))
}

/// MySQL's `SEPARATOR` is one more argument.
fn take_separator(function: &mut Function) -> Option<Expr> {
    let FunctionArguments::List(list) = &mut function.args else { return None };
    let is_it = |clause: &mut _| matches!(clause, FunctionArgumentClause::Separator(_));
    match list.clauses.extract_if(.., is_it).next()? {
        FunctionArgumentClause::Separator(separator) => Some(Expr::Value(separator)),
        _ => None,
    }
}

/// Turns a lambda and its arrays into the first array and the lambda's results.
fn map_lambda(name: &str, mut arguments: Vec<Expr>) -> Result<Vec<Expr>> {
    let is_lambda = |argument: &mut Expr| matches!(argument, Expr::Lambda(_));
    let Some(Expr::Lambda(lambda)) = arguments.extract_if(.., is_lambda).next() else {
        return Ok(arguments);
    };
    let arrays = arguments;
    if lambda.params.len() != arrays.len() {
        return plan_err!("{name}: the lambda must have a parameter for each array");
    }
    let first = copy(&arrays[0])?;
    let all = if arrays.len() > 1 { call_of("arrays_zip", arrays) } else { first.clone() };
    Ok(vec![first, lambda_of_one(&lambda)?.applied("array_transform", all)])
}

/// Several parameters become the fields `1`, `2` and so on of one.
pub fn lambda_of_one(lambda: &LambdaFunction) -> Result<Lambda> {
    let parameters = Vec::from_iter(lambda.params.iter().map(|parameter| &parameter.name));
    // DataFusion forgets a lambda's variables between square brackets.
    let mut body = *lambda.body.clone();
    for_each_expr(&mut body, |part| {
        if let Expr::Array(array) = part {
            *part = call_of("make_array", std::mem::take(&mut array.elem));
        }
        Ok(())
    })?;
    Lambda::of(body, |element, parts| {
        let is_it = |name: &&Ident| name.value.eq_ignore_ascii_case(&parts[0].value);
        let position = parameters.iter().position(is_it)?;
        let zipped = (parameters.len() > 1).then(|| text(&(position + 1).to_string()));
        let path = zipped.into_iter().chain(parts[1..].iter().map(|part| text(&part.value)));
        Some(typed_call("_field", [element].into_iter().chain(path)))
    })
}

fn pass_clauses(written: &Function, aggregate: &mut Function) {
    aggregate.over.clone_from(&written.over);
    aggregate.null_treatment = written.null_treatment.or(aggregate.null_treatment);
    aggregate.within_group.extend_from_slice(&written.within_group);
    let filters = [aggregate.filter.take(), written.filter.clone()].into_iter().flatten();
    aggregate.filter = filters
        .reduce(|left, right| Box::new(Expr::BinaryOp { left, op: BinaryOperator::And, right }));
    if let (FunctionArguments::List(written), FunctionArguments::List(own)) =
        (&written.args, &mut aggregate.args)
    {
        own.duplicate_treatment = own.duplicate_treatment.or(written.duplicate_treatment);
        own.clauses.extend_from_slice(&written.clauses);
    }
}

fn refuse_clauses(name: &str, function: &Function) -> Result<()> {
    let has_own = matches!(&function.args, FunctionArguments::List(list)
        if !list.clauses.is_empty() || list.duplicate_treatment == Some(DuplicateTreatment::Distinct));
    if has_own || function.over.is_some() || function.filter.is_some() {
        return plan_err!("{name} is no aggregate: it takes no DISTINCT, ORDER BY, FILTER or OVER");
    }
    Ok(())
}

fn refuse_arity(name: &str) -> Result<()> {
    let count = |arity| if arity == super::ANY { "1 or more".into() } else { format!("{arity}") };
    let counts = Vec::from_iter(forms(name).iter().map(|(rewrite, _)| count(rewrite.arity)));
    let noun = if counts == ["1"] { "argument" } else { "arguments" };
    plan_err!("{name} takes {} {noun}", counts.join(" or "))
}
