# Opens each stored file. What it finds goes to read/, unless the command itself checks it.
mkdir -p read

lowtide opt typed/declared.ron -p "" -o read/declared.json
for graph in spaces.ron halo.ron kept.ron net.ron loops.onnx; do
    lowtide opt graphs/$graph -p "" -o read/$graph.json
done
lowtide verify typed/spaces.ron graphs/spaces.ron --numeric
lowtide verify typed/halo.ron graphs/halo.ron --numeric
lowtide verify typed/kept.ron graphs/kept.ron
lowtide report graphs/camera.tflite

lowtide opt typed/halo.ron -p "" --profile profile.json
lowtide diff reports/opt.json reports/report.json --format json > read/diff.json
lowtide snapshot review
