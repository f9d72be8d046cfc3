# Writes the files that a user would store, from those that were typed.
mkdir -p graphs reports

lowtide opt typed/fields.ron -p in-place,place -o graphs/fields.ron
lowtide opt typed/fields.ron -p "" -o graphs/fields.onnx
lowtide opt graphs/fields.onnx -p "" -o graphs/converted.ron
lowtide opt typed/net.ron -p chunk,fuse,in-place,place --budget 30% -o graphs/net.json

lowtide run typed/arrays.ron --outputs arrays.npz
lowtide run typed/timed.ron --profile profile.json
lowtide place typed/buffers.csv -o placed.csv

cp typed/timed.ron review/timed.ron
cp typed/timed.ron review/other.ron
lowtide snapshot review --update

lowtide report typed/timed.ron --format json > reports/report.json
lowtide opt typed/timed.ron -p schedule,in-place,place --budget 1MiB --dim n=32 --format json > reports/opt.json
lowtide diff reports/report.json reports/opt.json --fail-above 2% --format json > reports/diff.json
lowtide sweep typed/timed.ron --points 2 --format json > reports/sweep.json
lowtide verify typed/timed.ron typed/timed.ron --format json > reports/verify.json
lowtide run typed/timed.ron --allocator pool --format json > reports/run.json
lowtide pool typed/timed.ron --cap 1KiB --budget 1MiB --format json > reports/pool.json
lowtide place typed/buffers.csv --capacity 1KiB --format json > reports/place.json
lowtide passes --format json > reports/passes.json
