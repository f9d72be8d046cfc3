use plugin_of_0_1 as _;

lowtide::snapshot_test!("tests/graphs");
