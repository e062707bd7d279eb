//! Collections and their options, writes, and the commands that administer a cluster.
