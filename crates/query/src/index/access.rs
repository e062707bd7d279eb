//! The ways in which an index, or the order of the shard key, can find all the matches of a clause.

use std::borrow::Cow;

use bson::raw::RawBsonRef;

use super::{Indexer, Layout};
use crate::bounds::{Planner, SIMPLE, Special};
use crate::geo::Near;
use crate::{Bounds, Clause, Collation, Filter, KeyField, KeyKind, KeyPattern, KeyRange, Order, RangeSet, Sort};

#[derive(Clone)]
pub struct Access<'a> {
    pub bounds: Bounds,
    /// With a wildcard replaced by the path that it stands for.
    fields: Cow<'a, [KeyField]>,
    clause: Clause<'a>,
    collation: &'a Collation,
    multikey: u32,
    special: Special<'a>,
}

impl KeyPattern {
    pub fn access<'a>(&'a self, clause: Clause<'a>) -> Access<'a> {
        Access::new(self.fields().into(), clause, &SIMPLE, 0, Special::Nothing)
    }
}

impl Indexer {
    /// Has a `$text` in the filter read documents as this index does, if it is a text index.
    pub fn bind(&self, filter: &Filter) {
        if let (Layout::Text(index), Some(search)) = (&self.layout, filter.text()) {
            search.bind(index);
        }
    }

    /// The same arguments give the same list. An index that `is_hinted` is used even if it lacks some matches.
    pub fn accesses<'a>(&'a self, clause: Clause<'a>, multikey: u32, is_hinted: bool) -> Vec<Access<'a>> {
        let fields = self.pattern.fields();
        if !is_hinted && self.membership.as_ref().is_some_and(|membership| !membership.includes(clause)) {
            return Vec::new();
        }
        let access = |special| Access::new(fields.into(), clause, &self.collation, multikey, special);
        let is_searched = |access: &Access| access.planner().always(|field, _| !fields[field].kind.is_ordered());
        match &self.layout {
            Layout::Plain => {
                let may_lack_nulls = multikey != 0 && self.membership.as_ref().is_some_and(|one| one.is_sparse());
                let access = Some(access(Special::Nothing));
                Vec::from_iter(access.filter(|access| is_hinted || !may_lack_nulls || access.avoids_nulls()))
            }
            Layout::Places(grid) => {
                Vec::from_iter(Some(access(Special::Places(*grid))).filter(|access| is_hinted || is_searched(access)))
            }
            Layout::Text(index) => {
                let before = fields.iter().take_while(|field| field.kind != KeyKind::Text).count();
                let access = clause.filter.text().map(|search| access(Special::Terms(search.bind(index))));
                Vec::from_iter(access.filter(|access| is_searched(access) && access.bounds.fixed_fields >= before))
            }
            Layout::Wildcard(wildcard) => {
                let (place, several) = (wildcard.place, multikey | 1 << wildcard.place);
                let standing_for = |path: &str, multikey| {
                    let mut fields = fields.to_vec();
                    fields[place].path = path.to_owned();
                    Access::new(fields.into(), clause, &self.collation, multikey, Special::Wildcard(place))
                };
                let is_searched = |access: &Access| access.bounds.bounded_fields > place;
                // `$exists` finds a document at each of the fields within.
                let searching = |path: &String| {
                    [multikey, several].into_iter().map(|bits| standing_for(path, bits)).find(is_searched)
                };
                let mut accesses: Vec<_> = wildcard.paths_in(clause).iter().filter_map(searching).collect();
                accesses.extend((place > 0).then(|| standing_for(&fields[place].path, several)));
                accesses
            }
        }
    }
}

impl<'a> Access<'a> {
    fn new(
        fields: Cow<'a, [KeyField]>,
        clause: Clause<'a>,
        collation: &'a Collation,
        multikey: u32,
        special: Special<'a>,
    ) -> Access<'a> {
        let bounds = Planner { fields: &fields, clause, collation, multikey, special }.bounds();
        Access { bounds, fields, clause, collation, multikey, special }
    }

    fn planner(&self) -> Planner<'_> {
        let Access { clause, collation, multikey, special, .. } = *self;
        Planner { fields: &self.fields, clause, collation, multikey, special }
    }

    fn avoids_nulls(&self) -> bool {
        let planner = self.planner();
        self.bounds.bounded_fields == 0
            || planner.always(|field, values| !values.overlaps(&planner.axis(field).point(RawBsonRef::Null).into()))
    }

    /// The same, over these keys whatever the filter says.
    pub fn spanning(self, span: KeyRange) -> Access<'a> {
        Access { bounds: Bounds { bounded_fields: 1, ..Bounds::leading(RangeSet::from(span), 0) }, ..self }
    }

    /// Whether one document can have several keys within the bounds.
    pub fn may_repeat(&self) -> bool {
        self.multikey != 0
    }

    /// See [`Order`]. The scan `is_alone` unless it is to be merged with those of other clauses.
    pub fn order(&self, sort: &Sort, is_alone: bool) -> Option<Order> {
        self.planner().order(sort, &self.bounds, is_alone)
    }

    /// What its keys hold after `skipped` fields. Scans can be merged by that part if they agree on it.
    pub fn rest(&self, skipped: usize) -> Option<(&[KeyField], &Collation)> {
        matches!(self.special, Special::Nothing).then(|| (&self.fields[skipped..], self.collation))
    }

    /// The encodings of the first `count` fields, if the filter lists what each may be.
    pub fn prefixes(&self, count: usize) -> Option<Vec<Vec<u8>>> {
        self.planner().prefixes(count)
    }

    /// If it can search near the point: how many fields come before the place.
    pub fn place_for(&self, near: &Near) -> Option<usize> {
        let place = self.fields.iter().position(|field| !field.kind.is_ordered() && Some(&*field.path) == near.path());
        place.filter(|_| matches!(self.special, Special::Places(grid) if grid.serves(near)))
    }
}
