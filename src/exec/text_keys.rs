//! Numbers the groups of one text key. A dictionary's entry is looked up once, and only if a row uses it.

use std::hash::BuildHasher;
use std::sync::Arc;

use datafusion::arrow::array::{
    Array, ArrayBuilder, ArrayRef, AsArray, Int32Array, LargeStringBuilder, StringArrayType,
};
use datafusion::arrow::datatypes::{DataType, Int32Type};
use datafusion::common::hash_utils::RandomState;
use datafusion::common::{Result, internal_err};
use datafusion::logical_expr::EmitTo;
use datafusion::physical_plan::aggregates::group_values::GroupValues;

use super::integer_keys::IntegerKeys;
use super::util::is_same;
use crate::state::map_with_recent;

const UNKNOWN: u32 = u32::MAX;
/// After a run whose texts hardly repeated, so many are not hashed.
const UNHASHED_RUNS: usize = 7;

/// Takes text of any type, also in a dictionary with 32-bit codes, and gives `LargeUtf8`.
pub struct TextKeys {
    /// Groups, by the hash of their text. A text whose hash is taken tries the next number.
    hashes: IntegerKeys,
    /// Random, so that no choice of texts can share a hash.
    hasher: RandomState,
    texts: LargeStringBuilder,
    /// The latest dictionary's entries, and the group of each.
    entries: Option<ArrayRef>,
    entry_groups: Vec<u32>,
    /// `Some` if a text may have several groups.
    runs: Option<RunHistory>,
}

/// A run's keys are hashed only to keep each once. Where a log has many users, the dictionaries of
/// its files have mostly seen to that.
#[derive(Clone, Copy, Default)]
struct RunHistory {
    /// The texts that this run has looked up.
    lookups: usize,
    /// For so many runs, from this one on, every lookup makes a new group.
    unhashed: usize,
}

impl Default for TextKeys {
    fn default() -> Self {
        Self {
            hashes: IntegerKeys::default(),
            hasher: RandomState::with_seed(std::hash::RandomState::new().hash_one(0)),
            texts: LargeStringBuilder::new(),
            entries: None,
            entry_groups: Vec::new(),
            runs: None,
        }
    }
}

impl TextKeys {
    /// For one run after another. A text may get several groups.
    pub fn for_runs() -> Self {
        Self { runs: Some(RunHistory::default()), ..Self::default() }
    }

    #[inline]
    fn group(&mut self, text: Option<&str>) -> usize {
        if let Some(runs) = &mut self.runs {
            runs.lookups += 1;
            if runs.unhashed > 0 {
                self.texts.append_option(text);
                return self.texts.len() - 1;
            }
        }
        let Some(text) = text else { return self.null_group() };
        let mut hash = self.hasher.hash_one(text).cast_signed();
        loop {
            let group = self.hashes.group(hash);
            let Some(&[start, end]) = self.texts.offsets_slice().get(group..group + 2) else {
                self.texts.append_value(text);
                return group;
            };
            if &self.texts.values_slice()[start as usize..end as usize] == text.as_bytes() {
                return group;
            }
            hash = hash.wrapping_add(1);
        }
    }

    fn null_group(&mut self) -> usize {
        let group = self.hashes.null_group();
        if group == self.texts.len() {
            self.texts.append_null();
        }
        group
    }

    fn look_up<'a>(
        &mut self,
        texts: impl StringArrayType<'a>,
        codes: Option<&Int32Array>,
        groups: &mut Vec<usize>,
    ) {
        let text = |index| texts.is_valid(index).then(|| texts.value(index));
        let Some(codes) = codes else {
            return groups.extend((0..texts.len()).map(|row| self.group(text(row))));
        };
        let mut known = std::mem::take(&mut self.entry_groups);
        let mut group = |code: Option<i32>| {
            let Some(entry) = code.map(|code| code as usize) else { return self.group(None) };
            if known[entry] == UNKNOWN {
                known[entry] = self.group(text(entry)) as u32;
            }
            known[entry] as usize
        };
        match codes.null_count() {
            0 => groups.extend(codes.values().iter().map(|&code| group(Some(code)))),
            _ => groups.extend(codes.iter().map(group)),
        }
        self.entry_groups = known;
    }
}

impl GroupValues for TextKeys {
    fn intern(&mut self, columns: &[ArrayRef], groups: &mut Vec<usize>) -> Result<()> {
        let dictionary = columns[0].as_dictionary_opt::<Int32Type>();
        let texts = dictionary.map_or(&columns[0], |dictionary| dictionary.values());
        let codes = dictionary.map(|dictionary| dictionary.keys());
        if codes.is_some() && !self.entries.as_ref().is_some_and(|known| is_same(known, texts)) {
            self.entries = Some(texts.clone());
            self.entry_groups.clear();
            self.entry_groups.resize(texts.len(), UNKNOWN);
        }
        groups.clear();
        match texts.data_type() {
            DataType::Utf8 => self.look_up(texts.as_string::<i32>(), codes, groups),
            DataType::LargeUtf8 => self.look_up(texts.as_string::<i64>(), codes, groups),
            DataType::Utf8View if codes.is_none() => {
                let texts = texts.as_string_view();
                let group = |row| self.group(texts.is_valid(row).then(|| texts.value(row)));
                map_with_recent(texts, groups, group);
            }
            DataType::Utf8View => self.look_up(texts.as_string_view(), codes, groups),
            other => return internal_err!("a text key has the type {other}"),
        }
        Ok(())
    }

    /// The list for a dictionary belongs to the batch that is being read, and is left out like that.
    fn size(&self) -> usize {
        self.hashes.size()
            + self.texts.values_slice().len()
            + size_of_val(self.texts.offsets_slice())
    }

    fn is_empty(&self) -> bool {
        self.texts.is_empty()
    }

    fn len(&self) -> usize {
        self.texts.len()
    }

    fn emit(&mut self, emit: EmitTo) -> Result<Vec<ArrayRef>> {
        if let Some(RunHistory { lookups, unhashed }) = &mut self.runs {
            let is_wasted = 5 * self.texts.len() > 4 * std::mem::take(lookups);
            *unhashed =
                unhashed.checked_sub(1).unwrap_or(if is_wasted { UNHASHED_RUNS } else { 0 });
        }
        self.hashes.emit(emit)?;
        self.entries = None;
        let mut texts = self.texts.finish();
        texts.shrink_to_fit();
        Ok(vec![Arc::new(texts)])
    }

    fn clear_shrink(&mut self, _rows: usize) {
        *self = Self { runs: self.runs, ..Self::default() };
    }
}
