"""One measurement, as one line of JSON: python benchmarks/training ENGINE MODEL"""

import argparse
import json

from measure import ENGINES, MODELS, measure

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("engine", choices=ENGINES)
parser.add_argument("model", choices=MODELS)
given = parser.parse_args()
print(json.dumps(measure(given.engine, given.model)))
