// The entries that a node's best split sends left. The split search writes them and a reduction
// reads them, so their sums reach the host in the same copy as the split.
//   segment in the split's column   1  4  7  9  ?  ?      ? is missing
//   n_present = 1, n_missing = 2    L  .  .  .  L  L
#pragma once
#include "segments.cuh"

struct LeftSide {
    i64 column_offset;  // the index of the sorted column's first entry
    u32 n_present;      // the number of leading entries
    u32 n_missing;      // the number of trailing entries
};

struct SelectedEntry {
    u64 entry;  // 0 unless `is_selected`
    bool is_selected;
};

// Load a lane's entry if it is on its segment's left side. Null `left_sides` select every entry.
__device__ inline SelectedEntry select_entry(
    const u64* entries, const LeftSide* left_sides, const LanePosition& position) {
    if (!left_sides) return {entries[position.get_entry_index()], true};
    const LeftSide side = left_sides[position.segment];
    const bool is_left = position.offset < side.n_present ||
                         position.offset >= position.segment_size - side.n_missing;
    return {is_left ? entries[side.column_offset + position.get_entry_index()] : 0, is_left};
}
