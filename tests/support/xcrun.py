"""A stand-in for xcrun. It writes files with the names that coremlcompiler writes; they are no model."""

import json
import os
import shutil
import sys
from pathlib import Path

fault = os.environ.get("XCRUN_FAULT")
if fault == "no Xcode":
    sys.exit('xcrun: error: unable to find utility "coremlcompiler", not a developer tool or in PATH')
match sys.argv[1:]:
    case ["--find", "coremlcompiler"]:
        sys.stdout.write("/stand-in/coremlcompiler\n")
    case ["coremlcompiler", "compile", package, folder, "--platform", "ios", "--deployment-target", "18.0"]:
        data, compiled = Path(package, "Data/com.apple.CoreML"), Path(folder, Path(package).stem + ".mlmodelc")
        manifest = Path(package, "Manifest.json")  # Apple's library rewrites it on opening; so may the compiler
        manifest.write_text(json.dumps(json.loads(manifest.read_text()), indent=4, sort_keys=True) + "\n")
        shutil.copytree(data / "weights", compiled / "weights")
        if fault == "fails" and "Rank" in package:
            sys.exit("coremlc: error: compiler error")
        if fault != "writes half":
            (compiled / "analytics").mkdir()
            shutil.copyfile(data / "model.mlmodel", compiled / "model.mil")
            for name in ("analytics/coremldata.bin", "coremldata.bin", "metadata.json"):
                (compiled / name).write_text(name)
    case unknown:
        sys.exit(f"xcrun: unexpected arguments {unknown}")
