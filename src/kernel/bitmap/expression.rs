//! Set expressions such as `(a|b)&c`. All operators bind equally, from the left.

use roaring::RoaringTreemap;

const OPERATORS: &str = "&|^-";
const MAX_KEYS: usize = 1_024;

#[derive(Clone, Copy, Debug)]
enum Instruction {
    Key(usize),
    Operator(char),
}

/// An expression in postfix order, so that neither reading nor evaluating it recurses.
#[derive(Clone, Debug)]
pub struct SetExpression {
    keys: Vec<String>,
    steps: Vec<Instruction>,
}

impl SetExpression {
    /// Reads keys joined by `&`, `|`, `^` and `-`. A backslash makes any character part of a key.
    pub fn parse(text: &str) -> Result<Self, String> {
        let (mut keys, mut steps) = (Vec::new(), Vec::new());
        // For each open parenthesis, and for the whole, the operator that waits for its right side.
        let mut waiting = vec![None];
        let mut wants_operand = true;
        let is_syntax = |c: char| OPERATORS.contains(c) || "()".contains(c) || c.is_whitespace();
        let mut characters = (1..).zip(text.chars()).peekable();
        while let Some((position, first)) = characters.next() {
            let fault =
                |problem| Err(format!("is wrong at position {position} ('{first}'): {problem}"));
            match first {
                _ if first.is_whitespace() => continue,
                '(' if wants_operand => {
                    waiting.push(None);
                    continue;
                }
                _ if wants_operand && is_syntax(first) => return fault("expected a key or ("),
                _ if wants_operand && keys.len() == MAX_KEYS => {
                    return fault("more than 1,024 keys");
                }
                _ if wants_operand => {
                    let (mut key, mut next) = (String::new(), Some(first));
                    while let Some(character) = next {
                        match character {
                            '\\' => key.push(characters.next().ok_or("ends with a backslash")?.1),
                            _ => key.push(character),
                        }
                        next = characters.next_if(|&(_, c)| !is_syntax(c)).map(|(_, c)| c);
                    }
                    steps.push(Instruction::Key(keys.len()));
                    keys.push(key);
                }
                ')' if waiting.len() > 1 => waiting.truncate(waiting.len() - 1),
                _ if OPERATORS.contains(first) => {
                    waiting.pop();
                    waiting.push(Some(first));
                    wants_operand = true;
                    continue;
                }
                _ => return fault("expected one of & | ^ -"),
            }
            steps.extend(waiting.last_mut().and_then(Option::take).map(Instruction::Operator));
            wants_operand = false;
        }
        match (wants_operand, waiting.len()) {
            (true, _) => Err("ends where a key should follow".into()),
            (false, 1) => Ok(Self { keys, steps }),
            (false, _) => Err("lacks a closing parenthesis".into()),
        }
    }

    /// The keys in the order of their appearance, repeats included.
    pub fn keys(&self) -> &[String] {
        &self.keys
    }

    /// Evaluates the expression, asking once for the set at each index of [`Self::keys`].
    pub fn evaluate(&self, mut set: impl FnMut(usize) -> RoaringTreemap) -> RoaringTreemap {
        let mut stack = Vec::new();
        for &step in &self.steps {
            let result = match step {
                Instruction::Key(index) => set(index),
                Instruction::Operator(operator) => {
                    let [right, left]: [RoaringTreemap; 2] =
                        [(); 2].map(|()| stack.pop().unwrap_or_default());
                    match operator {
                        '&' => left & right,
                        '|' => left | right,
                        '^' => left ^ right,
                        _ => left - right,
                    }
                }
            };
            stack.push(result);
        }
        stack.pop().unwrap_or_default()
    }
}
