//! Makes the text, or the operation, of one overload.

use std::fmt::Write;

use manylane_ir::{CastOp, Op};

use crate::{Builtin, Number, Pointer, Type, constant, template};

/// How to call a built-in.
#[derive(Clone, Debug, PartialEq)]
pub enum Body {
    /// This instruction, on the arguments in order, yields the result.
    Op(Op),
    /// The definition of a function named [`Builtin::symbol`].
    Source(String),
}

impl Builtin {
    /// An identifier that no other overload has.
    pub fn symbol(&self) -> String {
        let mut symbol = format!("__builtin_{}", self.name);
        for param in &self.params {
            let _ = write!(symbol, " {param}");
        }
        symbol.replace(' ', "_").replace('*', "p")
    }

    /// What a call of this overload does.
    pub fn body(&self) -> Body {
        let mut text = String::new();
        let mut chosen = String::new();
        self.write_chosen_lines(&mut chosen);
        match chosen.trim_end().strip_prefix('=') {
            None => text = chosen,
            Some(" lanes;") => self.write_lane_calls(&mut text),
            Some(" convert;") => match self.conversion() {
                Some(cast) => return Body::Op(Op::Cast(cast)),
                None => text = format!("{{ return as_{}(x); }}", self.result),
            },
            Some(operation) => {
                let op = operation.trim_matches([' ', ';']).parse();
                return Body::Op(
                    op.unwrap_or_else(|_| panic!("`{operation}` is not an operation")),
                );
            }
        }
        let params = self.params.iter().zip(self.family.params);
        let params: Vec<_> = params.map(|(ty, param)| format!("{ty} {}", param.name)).collect();
        let params = if params.is_empty() { "void".into() } else { params.join(", ") };
        let mut source = format!("{} {}({params}) ", self.result, self.symbol());
        expand_constants(&text, &mut source);
        Body::Source(source)
    }

    /// The cast from the one parameter to the result, unless the bits stay as they are.
    fn conversion(&self) -> Option<CastOp> {
        match (self.params[0], self.result) {
            (Type::Number(from), Type::Number(to)) => from.element.cast_to(to.element),
            _ => panic!("`{self}` converts no number"),
        }
    }

    fn word(&self, name: &str) -> &'static str {
        let yes_or_no = |flag| if flag { "yes" } else { "no" };
        match name {
            "FMA" => yes_or_no(self.config.has_fma),
            "RELAXED" => yes_or_no(self.config.relaxed_math),
            "TARGET" => self.config.flavour.name(),
            _ => self.family.word(self.choice, name),
        }
    }

    /// The value of one side of a test.
    fn operand(&self, reference: &str) -> String {
        let mut value = String::new();
        match reference.trim() {
            attribute if attribute.contains('.') => {
                template::substitute(attribute, &|name| self.word(name), &mut value);
            }
            name => value.push_str(template::split(self.word(name), b'=').0),
        }
        value
    }

    /// Whether a test such as `T: float half` or `M < N` holds.
    fn holds(&self, test: &str) -> bool {
        if let Some((left, right)) = test.split_once('<') {
            let number = |side| self.operand(side).parse::<u32>().ok();
            return number(left) < number(right);
        }
        let (reference, words) = template::split(test, b':');
        let value = self.operand(reference);
        words.split(' ').any(|word| word == value)
    }

    fn write_chosen_lines(&self, out: &mut String) {
        #[derive(Clone, Copy, PartialEq)]
        enum Arm {
            Pending,
            Taken,
            Past,
        }
        let mut open: Vec<Arm> = Vec::new();
        for line in self.family.body.lines() {
            let live = open.last().is_none_or(|&arm| arm == Arm::Taken);
            let (directive, test) = template::split(line, b' ');
            match directive {
                "#if" | "#elif" | "#else" => {
                    let pending = match directive {
                        "#if" => live,
                        _ => open.pop() == Some(Arm::Pending),
                    };
                    open.push(match pending {
                        true if directive == "#else" || self.holds(test) => Arm::Taken,
                        true => Arm::Pending,
                        false => Arm::Past,
                    });
                }
                "#endif" => drop(open.pop()),
                _ if live => {
                    template::expand(line, &|name| self.word(name), out);
                    out.push('\n');
                }
                _ => {}
            }
        }
    }

    fn write_lane_calls(&self, out: &mut String) {
        let Type::Number(result) = self.result else { panic!("`{self}` has no lanes") };
        let params = || self.params.iter().zip(self.family.params.iter().map(|param| param.name));
        let outputs: Vec<_> = params()
            .filter_map(|(ty, name)| match *ty {
                Type::Pointer(Pointer { pointee: Some(pointee), .. }) => Some((pointee, name)),
                _ => None,
            })
            .collect();
        let each_lane = |item: &dyn Fn(u8) -> String| {
            (0..result.lanes).map(item).collect::<Vec<_>>().join(", ")
        };
        out.push_str("{\n");
        for &(pointee, name) in &outputs {
            let temporaries = each_lane(&|lane| format!("{name}_{lane}"));
            let _ = writeln!(out, "{} {temporaries};", pointee.element.name());
        }
        let calls = each_lane(&|lane| {
            let argument = |(ty, name): (&Type, &str)| match ty {
                Type::Number(Number { lanes: 2.., .. }) => format!("{name}.s{lane:x}"),
                Type::Pointer(_) => format!("&{name}_{lane}"),
                _ => name.to_owned(),
            };
            format!("{}({})", self.name, params().map(argument).collect::<Vec<_>>().join(", "))
        });
        let _ = writeln!(out, "{result} lanes = ({result})({calls});");
        for &(pointee, name) in &outputs {
            let temporaries = each_lane(&|lane| format!("{name}_{lane}"));
            let _ = writeln!(out, "*{name} = ({pointee})({temporaries});");
        }
        out.push_str("return lanes;\n}\n");
    }
}

fn expand_constants(mut text: &str, out: &mut String) {
    let in_word = |byte: &u8| byte.is_ascii_alphanumeric() || *byte == b'_';
    while !text.is_empty() {
        let (gap, rest) = text.split_at(text.bytes().take_while(|byte| !in_word(byte)).count());
        let (word, rest) = rest.split_at(rest.bytes().take_while(in_word).count());
        out.push_str(gap);
        out.push_str(constant(word).unwrap_or(word));
        text = rest;
    }
}
