//! Each kind of index, the planner, and what `explain` says of it.
