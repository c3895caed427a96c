import json
import os
import subprocess
import sys
import zipfile

import numpy as np
from PIL import Image

from tests.support import ROOT


def test_the_wheel_s_demo_works_outside_the_checkout(tmp_path):
    build = [sys.executable, "-m", "build", "--wheel", "--no-isolation", "--outdir", tmp_path, ROOT]
    subprocess.run(build, check=True, capture_output=True)
    zipfile.ZipFile(next(tmp_path.glob("*.whl"))).extractall(tmp_path / "site")
    script = "import fuzzer.cli.main as m; assert 'site' in m.__file__.split('/'); m.main()"
    done = subprocess.run(
        [sys.executable, "-c", script, "demo", "--workers", "0", "--executions", "30000", "--json"],
        cwd=tmp_path,
        env=os.environ | {"PYTHONPATH": str(tmp_path / "site")},
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stderr
    result = json.loads(done.stdout)
    assert result["seeds"] > 85 and result["faults"] > 20
    assert np.asarray(Image.open(tmp_path / result["picture"])).std() > 50
    assert (tmp_path / "tracefuzz-demo/campaign.yaml").exists()
