#!/usr/bin/env bash
# Build the wheel, install it without extras in a new environment outside the checkout, and use it there.
# Usage: tools/check_wheel.sh PYTHON   (one that has `build` and hatchling)
set -euo pipefail
python=$1
checkout=$PWD
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT

"$python" -m build --no-isolation --outdir "$work" . >/dev/null # the wheel is built from the sdist
"$python" -m venv "$work/venv"
cd "$work"
venv/bin/python -m pip install --quiet ./*.whl
for lang in en ja zh; do
    venv/bin/vpack build --lang "$lang" --no-cache
    venv/bin/vpack verify "dist/$lang"
done
venv/bin/vpack convert dist/zh jintiantianqihenhao | grep 今天天气很好
venv/bin/vpack convert dist/ja kyouhaiitenki | grep 今日はいい天気
# pip may pick newer libraries here than the extras allow, and a tokenizer.json must still open.
echo '{"model": {"type": "BPE", "vocab": {"a": 0, "b": 1}, "merges": []}}' >tokenizer.json
venv/bin/python -c 'import vpack; assert vpack.load_tokenizer("tokenizer.json").encode("ba") == [1, 0]'
# Without its extra, Core AI is refused with the command that installs it.
refusal=$(! venv/bin/vpack build --lang zh --backend coreai --output refused 2>&1)
grep -q 'pip install.*coreai' <<<"$refusal"
venv/bin/vpack swift dist --output Models
# The wheel has every file of the Swift source.
diff -r -x Releases -x Fixtures -x manifest.json -x .build -x .DS_Store "$checkout/swift" Models

# The README's lines as they are typed, with the pip that a new environment has, from a repository of the sdist.
mkdir repository
tar -xzf ./*.tar.gz -C repository --strip-components 1
(cd repository && git init -q && git add -A && git -c user.name=vpack -c user.email=vpack@example.com commit -qm vpack)
venv/bin/python -m pip uninstall --quiet --yes vpack-coreml
grep '^pip install' "$checkout/README.md" | sed "s|URL|file://$work/repository|" >install.sh
PATH=$work/venv/bin:$PATH PIP_QUIET=1 bash -e install.sh
venv/bin/python -c 'import transformers, vpack; assert "en" in [each.code for each in vpack.list_plugins()]'
