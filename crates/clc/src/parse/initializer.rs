//! Initializers, with designators and elided braces (C99 6.7.8).

use rustc_hash::FxHashMap;

use super::{MAX_NESTING, Parser, Reported, Result};
use crate::lex::{Punct, TokenKind};
use crate::tree::{Content, ExprId, ExprKind, Initializer, Write};
use crate::types::{Array, Element, MAX_OBJECT_SIZE, Type};

/// The most tokens that are read again for the ranges of one program.
const MAX_REPEATED_TOKENS: usize = 1 << 23;

/// A member or element of an aggregate, which may be one past the last.
#[derive(Clone, Copy)]
struct Cursor {
    aggregate: Type,
    offset: u64,
    index: u64,
}

/// The member or element that a path of cursors leads to.
#[derive(Clone, Copy)]
struct Subobject {
    ty: Type,
    offset: u64,
}

/// The writes so far, and how far into the object they reach.
#[derive(Default)]
struct Writes {
    list: Vec<Write>,
    reach: u64,
    /// The member that each union, by its offset and type, was last given a value through.
    members: FxHashMap<(u64, Type), u64>,
}

/// GNU C's `[first ... last] = value`. Such an item is read once for each element that it names.
#[derive(Default)]
struct DesignatorRanges {
    /// The position of the item's first token.
    start: usize,
    /// How many expressions the program had before this reading.
    first_node: usize,
    /// The readings so far.
    done: i128,
    /// The product of the ranges' lengths.
    total: i128,
}

impl Writes {
    fn push(&mut self, offset: u64, size: u64, content: Content) {
        self.reach = self.reach.max(offset + size);
        self.list.push(Write { offset, content });
    }

    /// Starts an object afresh, whatever earlier designators have put in it.
    fn reset(&mut self, offset: u64, size: u64) {
        if offset < self.reach {
            let size = size.min(self.reach - offset);
            self.push(offset, size, Content::Zeros(size));
        }
    }
}

impl Parser<'_> {
    /// initializer: assignment | `{` (designation? initializer `,`?)* `}`
    pub(super) fn initializer(&mut self, ty: Type) -> Result<Initializer> {
        let span = self.span();
        let mut writes = Writes::default();
        let length = if self.at(Punct::LeftBrace) {
            self.braced(ty, 0, &mut writes)?
        } else if self.at_string_for(ty) {
            self.string_into(ty, 0, &mut writes)?
        } else {
            let value = self.assignment()?;
            self.value_into(value, ty, 0, &mut writes);
            1
        };
        let ty = match self.check.program.types.array(ty) {
            Some(Array { element, length: None, .. }) => {
                self.check.array_of(element, Some(length), span)
            }
            _ => ty,
        };
        Ok(Initializer { ty, writes: writes.list })
    }

    fn value_into(&mut self, value: ExprId, ty: Type, offset: u64, writes: &mut Writes) {
        let value = self.check.convert(value, ty);
        writes.push(offset, self.check.program.types.size_of(ty), Content::Value(value));
    }

    /// Whether a string comes next that is the whole initializer of a `ty`.
    fn at_string_for(&self, ty: Type) -> bool {
        let element =
            self.check.program.types.array(ty).and_then(|array| array.element.as_scalar());
        matches!(element, Some(Element::Char | Element::Uchar)) && self.at_whole_string()
    }

    fn at_whole_string(&self) -> bool {
        let after =
            self.tokens[self.position..].iter().find(|token| token.kind != TokenKind::String);
        self.peek().kind == TokenKind::String
            && after.is_some_and(|token| !token.is(Punct::LeftBracket))
    }

    /// Yields the length of the string with its zero.
    fn string_into(&mut self, ty: Type, offset: u64, writes: &mut Writes) -> Result<u64> {
        let span = self.span();
        let mut bytes = self.string()?;
        let length = bytes.len() as u64 + 1;
        let room =
            self.check.program.types.array(ty).and_then(|array| array.length).unwrap_or(length);
        if length - 1 > room {
            self.check.warning(span, format!("the string is cut to the array's {room} characters"));
            bytes.truncate(room as usize);
        }
        writes.reset(offset, room);
        writes.push(offset, bytes.len() as u64, Content::Bytes(bytes));
        Ok(length)
    }

    /// Yields the number of elements that the list reaches.
    fn braced(&mut self, ty: Type, offset: u64, writes: &mut Writes) -> Result<u64> {
        self.nested(|parser| {
            let span = parser.next().span;
            writes.reset(offset, parser.check.program.types.size_of(ty));
            let mut length = 1;
            if parser.at_string_for(ty) {
                length = parser.string_into(ty, offset, writes)?;
                parser.eat(Punct::Comma);
            } else if ty.is_aggregate() {
                length = parser.aggregate_items(ty, offset, writes)?;
            } else if let Some(vector) = ty.as_vector() {
                let lanes = parser.vector_items()?;
                let value = parser.check.vector(vector, &lanes, true, span);
                parser.value_into(value, ty, offset, writes);
            } else {
                parser.scalar_items(ty, offset, writes)?;
            }
            parser.expect(Punct::RightBrace)?;
            Ok(length)
        })
    }

    /// Whether another item follows in this list, after `count` of them.
    fn has_item(&mut self, count: usize) -> bool {
        (count == 0 || self.eat(Punct::Comma)) && !self.at(Punct::RightBrace)
    }

    fn at_designator(&self) -> bool {
        self.at(Punct::Dot) || self.at(Punct::LeftBracket) || self.at_old_style_designator()
    }

    /// `member: value`, as GNU C once had it.
    fn at_old_style_designator(&self) -> bool {
        self.ahead(1).is(Punct::Colon) && self.peek_name().is_some()
    }

    /// The lanes of a vector. Inner braces, as in the host's `{{1, 2}}`, mean nothing.
    fn vector_items(&mut self) -> Result<Vec<ExprId>> {
        let mut lanes = Vec::new();
        let mut count = 0;
        while self.has_item(count) {
            if self.eat(Punct::LeftBrace) {
                lanes.extend(self.nested(Self::vector_items)?);
                self.expect(Punct::RightBrace)?;
            } else {
                lanes.push(self.assignment()?);
            }
            count += 1;
        }
        Ok(lanes)
    }

    fn scalar_items(&mut self, ty: Type, offset: u64, writes: &mut Writes) -> Result<()> {
        let mut count = 0;
        while self.has_item(count) {
            if count > 0 || ty == Type::Error {
                self.excess_item(ty, count == 1)?;
            } else if self.at(Punct::LeftBrace) {
                self.braced(ty, offset, writes)?;
            } else {
                let value = self.assignment()?;
                self.value_into(value, ty, offset, writes);
            }
            count += 1;
        }
        Ok(())
    }

    fn excess_item(&mut self, of: Type, warn: bool) -> Result<()> {
        if of == Type::Error && self.at_designator() {
            while !self.at_end() && !self.next().is(Punct::Eq) {}
        } else if of != Type::Error && warn {
            self.check.warning(
                self.span(),
                format!("'{}' has no room for this initializer", self.check.spell(of)),
            );
        }
        self.initializer(Type::Error).map(drop)
    }

    fn aggregate_items(&mut self, ty: Type, offset: u64, writes: &mut Writes) -> Result<u64> {
        // The cursors after the first stand for braces that were left out.
        let mut path = vec![Cursor { aggregate: ty, offset, index: 0 }];
        let mut count = 0;
        let mut length = 0;
        let mut has_excess = false;
        let mut ranges = DesignatorRanges::default();
        while self.repeat_item(&mut ranges)? || self.has_item(count) {
            count += 1;
            if self.at_designator() {
                self.designation(&mut path, &mut ranges)?;
            }
            while path.len() > 1 && self.target(&path).is_none() {
                path.pop();
                self.advance(&mut path);
            }
            let Some(Subobject { ty: inner, offset }) = self.target(&path) else {
                if let Type::Record(id) = ty
                    && path[0].index < self.check.program.types.records[id].fields.len() as u64
                    && !(self.at(Punct::LeftBrace) && self.ahead(1).is(Punct::RightBrace))
                {
                    return Err(self.fail(self.span(), "a flexible array cannot be initialized"));
                }
                self.excess_item(ty, !std::mem::replace(&mut has_excess, true))?;
                continue;
            };
            length = length.max(path[0].index + 1);
            path.iter().for_each(|&cursor| self.enter(cursor, writes));
            if self.at(Punct::LeftBrace) {
                self.braced(inner, offset, writes)?;
            } else {
                self.unbraced_item(&mut path, inner, offset, writes)?;
            }
            self.advance(&mut path);
        }
        Ok(length)
    }

    /// Puts a string or value into the first part of the target that can take it.
    fn unbraced_item(
        &mut self,
        path: &mut Vec<Cursor>,
        mut ty: Type,
        mut offset: u64,
        writes: &mut Writes,
    ) -> Result<()> {
        let span = self.span();
        let value = if self.at_whole_string() { None } else { Some(self.assignment()?) };
        let value = value.map(|value| self.check.rvalue(value));
        let given = value.map(|value| self.check.ty(value));
        while ty.is_aggregate() && given != Some(ty) && given != Some(Type::Error) {
            if value.is_none() && self.at_string_for(ty) {
                return self.string_into(ty, offset, writes).map(drop);
            }
            let cursor = Cursor { aggregate: ty, offset, index: 0 };
            self.enter(cursor, writes);
            path.push(cursor);
            Subobject { ty, offset } =
                self.target(path).filter(|_| path.len() <= MAX_NESTING).ok_or_else(|| {
                    self.fail(
                        span,
                        format!("'{}' needs braces around its initializer", self.check.spell(ty)),
                    )
                })?;
        }
        let value = value.map_or_else(|| self.assignment(), Ok)?;
        self.value_into(value, ty, offset, writes);
        Ok(())
    }

    /// Forgets what a union was given through another member.
    fn enter(&self, Cursor { aggregate, offset, index }: Cursor, writes: &mut Writes) {
        let types = &self.check.program.types;
        if let Type::Record(id) = aggregate
            && types.records[id].is_union
            && writes.members.insert((offset, aggregate), index).is_some_and(|last| last != index)
        {
            writes.reset(offset, types.size_of(aggregate));
        }
    }

    /// `None` past the last member or element.
    fn target(&self, path: &[Cursor]) -> Option<Subobject> {
        let Cursor { aggregate, offset, index } = *path.last()?;
        let types = &self.check.program.types;
        if let Type::Record(id) = aggregate {
            let field = types.records[id].fields.get(index as usize)?;
            // A flexible array has no room in its struct.
            return types
                .layout(field.ty.ty)
                .map(|_| Subobject { ty: field.ty.ty, offset: offset + field.offset });
        }
        let Array { element, length, element_layout } = types.array(aggregate)?;
        (index < length.unwrap_or(MAX_OBJECT_SIZE))
            .then(|| Subobject { ty: element, offset: offset + index * element_layout.size })
    }

    fn advance(&self, path: &mut [Cursor]) {
        let Some(cursor) = path.last_mut() else { return };
        let records = &self.check.program.types.records;
        cursor.index = match cursor.aggregate {
            Type::Record(id) if records[id].is_union => records[id].fields.len() as u64,
            _ => cursor.index + 1,
        };
    }

    /// Goes back to the start of the item that has just been read, if its ranges have more to do.
    fn repeat_item(&mut self, ranges: &mut DesignatorRanges) -> Result<bool> {
        ranges.done += 1;
        if ranges.done >= ranges.total {
            *ranges = DesignatorRanges::default();
            return Ok(false);
        }
        let span = self.tokens[ranges.start].span;
        let tokens = self.position - ranges.start;
        self.repeated_tokens += tokens;
        let room = MAX_REPEATED_TOKENS.saturating_sub(self.repeated_tokens) / tokens;
        if ranges.total - ranges.done > room as i128 {
            return Err(self.stop(format!("ranges repeat more than {MAX_REPEATED_TOKENS} tokens")));
        }
        use ExprKind::{Assign, Call, Op, Update};
        let mut nodes = self.check.program.exprs.values().as_slice()[ranges.first_node..].iter();
        if nodes.any(|node| match &node.kind {
            Op(op, _) => !op.is_pure(),
            kind => matches!(kind, Assign(..) | Update { .. } | Call(..)),
        }) {
            return Err(self.fail(span, "the value for a range cannot call or assign"));
        }
        self.seek(ranges.start);
        Ok(true)
    }

    /// constant (`...` constant)?, as the index that this reading of the item is for.
    fn designated_index(&mut self, ranges: &mut DesignatorRanges) -> Result<i128> {
        let first = self.integer_constant("a designator")?.ok_or(Reported)?;
        if !self.eat(Punct::Ellipsis) {
            return Ok(first);
        }
        let span = self.span();
        let length = self.integer_constant("a designator")?.ok_or(Reported)? - first + 1;
        if length < 1 {
            return Err(self.fail(span, "this range is empty"));
        }
        let index = first + ranges.done / ranges.total % length;
        ranges.total = ranges.total.saturating_mul(length);
        Ok(index)
    }

    /// designation: (`.` name | `[` constant (`...` constant)? `]`)+ `=`? | name `:`
    fn designation(&mut self, path: &mut Vec<Cursor>, ranges: &mut DesignatorRanges) -> Result<()> {
        let Cursor { aggregate: mut ty, mut offset, .. } = path[0];
        path.clear();
        let first_node = self.check.program.exprs.len();
        *ranges =
            DesignatorRanges { start: self.position, first_node, done: ranges.done, total: 1 };
        while self.at_designator() {
            let span = self.span();
            let outer = ty;
            if self.at_old_style_designator() || self.eat(Punct::Dot) {
                let name = self.name()?;
                self.check.find_member(ty, name.symbol, name.span).ok_or(Reported)?;
                // Each anonymous member on the way is a step of its own.
                while let Type::Record(id) = ty {
                    let record = &self.check.program.types.records[id];
                    let index = record.by_name[&name.symbol];
                    let field = record.fields[index];
                    path.push(Cursor { aggregate: ty, offset, index: index as u64 });
                    ty = field.ty.ty;
                    offset += field.offset;
                    if field.name.is_some() {
                        break;
                    }
                }
            } else {
                self.next();
                let index = self.designated_index(ranges)?;
                self.expect(Punct::RightBracket)?;
                let is_array = matches!(ty, Type::Array(_));
                let index = u64::try_from(index).ok().filter(|_| is_array).unwrap_or(u64::MAX);
                path.push(Cursor { aggregate: ty, offset, index });
            }
            Subobject { ty, offset } = self.target(path).ok_or_else(|| {
                self.fail(
                    span,
                    format!("'{}' has no such part to initialize", self.check.spell(outer)),
                )
            })?;
        }
        _ = self.eat(Punct::Eq) || self.eat(Punct::Colon);
        Ok(())
    }
}
