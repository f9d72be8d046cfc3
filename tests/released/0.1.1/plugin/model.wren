input x i8[1024, 16]
weight up i8[16, 96]
weight mix i8[96, 96]
weight down i8[96, 16]
skip = wren.Dense x up
a = wren.Dense skip mix
b = wren.Dense a mix
sum = wren.Add b skip
y = wren.Dense sum down
output y
