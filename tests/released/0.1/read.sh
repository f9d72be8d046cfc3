# Opens each stored file. What it finds goes to read/, unless the command itself checks it.
mkdir -p read

lowtide opt typed/fields.ron -p "" -o read/typed.json
for graph in fields.ron fields.onnx net.json; do
    lowtide opt graphs/$graph -p "" -o read/$graph.json
done
lowtide opt graphs/converted.ron -p "" -o again.onnx
lowtide opt again.onnx -p "" -o read/converted.ron.json
lowtide verify typed/net.ron graphs/net.json --numeric

sed 's/, data: .*/),/' typed/arrays.ron > bare.ron
lowtide run bare.ron --weights arrays.npz --outputs found.npz
lowtide run typed/arrays.ron --outputs meant.npz
cmp found.npz meant.npz

lowtide opt typed/timed.ron -p "" --profile profile.json -o read/measured.json
lowtide place placed.csv -o read/placed.csv
lowtide diff reports/report.json reports/opt.json --format json > read/diff.json
lowtide snapshot review

lowtide test-rules typed/rules.ron --cases 10 | grep '2 ok, 0 wrong'
lowtide opt typed/timed.ron --plugin typed/rules.ron --remarks | grep 'rewritten by twice'
lowtide opt typed/timed.ron --plugin typed/program.sh -o - | grep '"Abs"'

rm again.onnx* bare.ron found.npz meant.npz
