//! Changing which ranges an index owns. None of this is on the warm path.

use super::{NIL, Node, NodeId, Tlsf};
use crate::placement::{Range, covers};

impl Tlsf {
    /// The bytes of all extents, free and taken.
    pub(crate) fn owned(&self) -> usize {
        self.owned
    }

    pub(crate) fn extents(&self) -> impl Iterator<Item = Range> {
        self.extents.iter().map(|(&start, &(_, tail))| start..self.node(tail).start)
    }

    /// Adds a free range that overlaps no extent. It merges with those that it touches.
    pub(crate) fn add(&mut self, range: Range) {
        let id = self.new_node(Node::taken(range.start, range.len(), NIL, NIL));
        let before = self.extents.range(..range.start).next_back().map(|(&start, &ends)| (start, ends));
        let (start, head, left) = match before {
            Some((start, (head, tail))) if self.node(tail).start == range.start => {
                let last = self.node(tail).left;
                self.drop_node(tail);
                (start, head, last)
            }
            _ => {
                let head = self.new_sentinel(range.start);
                (range.start, head, head)
            }
        };
        let (right, tail) = match self.extents.remove(&range.end) {
            Some((head, tail)) => {
                let first = self.node(head).right;
                self.drop_node(head);
                (first, tail)
            }
            None => {
                let tail = self.new_sentinel(range.end);
                (tail, tail)
            }
        };
        self.link(left, id);
        self.link(id, right);
        self.extents.insert(start, (head, tail));
        self.owned += range.len();
        self.give_back(id);
    }

    /// The free ranges that touch an extent's edge: the only ones that more memory could lengthen.
    pub(crate) fn free_edges(&self) -> impl Iterator<Item = Range> {
        self.free_edge_nodes().map(|id| self.range_of(id))
    }

    fn free_edge_nodes(&self) -> impl Iterator<Item = NodeId> {
        self.extents.values().flat_map(|&(head, tail)| {
            let (first, last) = (self.node(head).right, self.node(tail).left);
            let edges = [Some(first), (last != first).then_some(last)];
            edges.into_iter().flatten().filter(|&id| self.node(id).is_free())
        })
    }

    /// The bytes that `shed` would return.
    pub(crate) fn sheddable_bytes(&self, page: usize, least_edge: Option<usize>) -> usize {
        self.sheddable(page, least_edge).map(|(_, range)| range.len()).sum()
    }

    /// Its whole pages and wholly free extents, in no order.
    pub(crate) fn sheddable_ranges(&self, page: usize) -> impl Iterator<Item = Range> {
        self.sheddable(page, None).map(|(_, range)| range)
    }

    /// Gives up every page that holds no taken byte and every extent that is wholly free, and the
    /// `free_edges` of at least `least_edge` bytes.
    pub(crate) fn shed(&mut self, page: usize, least_edge: Option<usize>) -> Vec<Range> {
        self.remove_all(self.sheddable(page, least_edge).collect())
    }

    /// Gives up a range that is free.
    pub(crate) fn shed_exactly(&mut self, range: &Range) {
        let holder = self.free_nodes(range.len()).find(|&id| covers(&self.range_of(id), range));
        self.remove(holder.expect("the range is free"), range);
    }

    /// Gives up the `free_edges`, and keeps the gaps between taken ranges.
    pub(crate) fn shed_edges(&mut self) -> Vec<Range> {
        self.remove_all(self.free_edge_nodes().map(|id| (id, self.range_of(id))).collect())
    }

    /// Returns the ranges in order.
    fn remove_all(&mut self, mut idle: Vec<(NodeId, Range)>) -> Vec<Range> {
        idle.sort_unstable_by_key(|(_, range)| range.start);
        for (id, range) in &idle {
            self.remove(*id, range);
        }
        idle.into_iter().map(|(_, range)| range).collect()
    }

    fn sheddable(&self, page: usize, least_edge: Option<usize>) -> impl Iterator<Item = (NodeId, Range)> {
        let short_edges = self.free_edge_nodes().filter(move |&id| self.node(id).len < page);
        self.free_nodes(page).chain(short_edges).filter_map(move |id| {
            let node = self.node(id);
            if least_edge.is_some_and(|least| node.len >= least)
                && (self.is_sentinel(node.left) || self.is_sentinel(node.right))
            {
                return Some((id, node.range()));
            }
            let Range { start, end } = node.range();
            // An extent's own edge need not lie on a page boundary.
            let start = if self.is_sentinel(node.left) { start } else { start.next_multiple_of(page) };
            let end = if self.is_sentinel(node.right) { end } else { end / page * page };
            (start < end).then_some((id, start..end))
        })
    }

    /// Cuts a part of a free node out of its extent.
    fn remove(&mut self, id: NodeId, range: &Range) {
        let id = self.carve(id, range);
        let (&start, &(head, tail)) =
            self.extents.range(..=range.start).next_back().expect("it has an extent");
        let Node { left, right, .. } = *self.node(id);
        self.drop_node(id);
        if left == head {
            self.extents.remove(&start);
            self.drop_node(head);
        } else {
            let tail = self.new_sentinel(range.start);
            self.link(left, tail);
            self.extents.insert(start, (head, tail));
        }
        if right == tail {
            self.drop_node(tail);
        } else {
            let head = self.new_sentinel(range.end);
            self.link(head, right);
            self.extents.insert(range.end, (head, tail));
        }
        self.owned -= range.len();
    }

    fn new_sentinel(&mut self, address: usize) -> NodeId {
        self.new_node(Node::taken(address, 0, NIL, NIL))
    }

    #[inline(always)]
    pub(super) fn is_sentinel(&self, id: NodeId) -> bool {
        self.node(id).len == 0
    }
}
