"""MLflow's scoring server."""

import httpx
import pandas as pd

from models_registry.data.records import Batch
from models_registry.endpoints.protocol import JSON, Protocol, parse_json, protocol, read_answers, to_json
from models_registry.target import Answer, choose_output


@protocol("mlflow", r"/invocations$")
class Mlflow(Protocol):
    def encode(self, batch: Batch) -> tuple[bytes, dict[str, str]]:
        if isinstance(batch, pd.DataFrame):
            # As objects, whole numbers stay whole beside fractions, as a logged signature demands.
            return to_json({"dataframe_split": {"columns": list(batch), "data": batch.to_numpy(object).tolist()}}), JSON
        name = self.endpoint.input_name
        return to_json({"inputs": {name: batch} if name else batch}), JSON

    def decode(self, reply: httpx.Response, records: int) -> tuple[Answer, str | None]:
        rows = parse_json(reply.content)["predictions"]
        if isinstance(rows, dict):
            return read_answers(list(rows.values())[choose_output(list(rows), self.output_name)], None), None
        return read_answers(rows, self.output_name), None
