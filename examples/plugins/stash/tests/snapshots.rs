use stash as _;

lowtide::snapshot_test!("tests/graphs");
