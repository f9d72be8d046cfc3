# Writes what this release added to the files that a user would store, from those that were typed.
mkdir -p graphs reports

lowtide opt typed/spaces.ron -o graphs/spaces.ron --format json > reports/spaces.json
lowtide opt typed/halo.ron -p chunk,in-place,place --budget 20% -o graphs/halo.ron
lowtide opt typed/kept.ron -p chunk,in-place,place --budget 15% -o graphs/kept.ron
lowtide opt typed/net.ron -p chunk,in-place,place --budget 30% -o graphs/net.ron
lowtide opt typed/net.ron --budget 30% --target "onnxruntime{wrap=false}" -o graphs/loops.onnx --format json > reports/onnx.json
lowtide opt typed/camera.tflite --budget 32KiB -o graphs/camera.tflite --format json > reports/tflite.json
lowtide opt typed/camera.tflite --target "tflite-micro{device=host,loops=false}" -o camera.cc
lowtide opt typed/net.ron --process-budget 1GiB -o small.onnx --details --no-advice --format json > reports/process.json

lowtide run typed/halo.ron --profile profile.json
cp typed/declared.ron review/declared.ron
lowtide snapshot review --update

lowtide report graphs/spaces.ron --analysis plan --format json > reports/plan.json
lowtide opt typed/declared.ron -p in-place,place --space dram=1MiB,cost=40,latency=500 --format json > reports/opt.json
lowtide report typed/declared.ron --dim n=128 --format json > reports/report.json
lowtide diff reports/opt.json reports/report.json --format json > reports/diff.json
lowtide reduce typed/halo.ron --test typed/has_mix.sh -o reduced.ron

rm camera.cc small.onnx reduced.ron
