"""Times nuscenes-devkit as it loads a folder of tables, and prints the result as JSON.

    python scripts/peers/nuscenes_tables.py FOLDER [VERSION]

The `trainval_tables` example of lowburn-data writes such a folder. Importing the devkit is not timed.
"""

import argparse
import json
import time

from nuscenes.nuscenes import NuScenes


def main() -> None:
    parser = argparse.ArgumentParser(description="Times nuscenes-devkit as it loads a folder of tables.")
    parser.add_argument("folder")
    parser.add_argument("version", nargs="?", default="v1.0-trainval")
    arguments = parser.parse_args()

    start, cpu_start = time.perf_counter(), time.process_time()
    tables = NuScenes(version=arguments.version, dataroot=arguments.folder, verbose=False)
    seconds, cpu_seconds = time.perf_counter() - start, time.process_time() - cpu_start
    rows = {name: len(getattr(tables, name)) for name in ("sample", "sample_data", "ego_pose", "sample_annotation")}
    print(json.dumps({"seconds": round(seconds, 3), "cpu_seconds": round(cpu_seconds, 3), "rows": rows}))


if __name__ == "__main__":
    main()
