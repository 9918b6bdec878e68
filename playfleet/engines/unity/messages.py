"""ML-Agents' protobuf messages, declared at run time, with only the fields that we use.

The declarations read the same bytes as Unity's, more cheaply: packed numbers that we take in bulk
are `bytes`, maps are lists of entries, and enums are integers.
"""

import re

from playfleet.engines.support.protos import declare

SERVICE, METHOD = "communicator_objects.UnityToExternalProto", "Exchange"
STATUS_OK, STATUS_CLOSING = 200, 400
STEP, RESET = 0, 1
CAPABILITIES = ("base", "png_series", "mapping", "hybrid", "analytics", "entities", "groups")

_FIELDS = {
    "Message": "1 Header header, 2 Output output, 3 Input input",
    "Header": "1 int32 status",
    "Capabilities": ", ".join(f"{n} bool {name}" for n, name in enumerate(CAPABILITIES, 1)),
    # From the game.
    "Output": "1 StepOutput step, 2 PlayerHello hello",
    "PlayerHello": "2 string api_version, 5 Brain[] brains, 7 string package_version",
    "Brain": "3 int32[] old_sizes, 6 int32 old_is_continuous, 7 string key, 9 ActionSpec actions",
    "ActionSpec": "1 int32 continuous, 3 int32[] branches",
    "StepOutput": "2 AgentsEntry[] behaviors, 3 bytes side_channel",
    "AgentsEntry": "1 string key, 2 Agents value",
    "Agents": "1 Agent[] agents",
    "Agent": "7 float reward, 8 bool done, 9 bool truncated, 10 int32 id, 11 bytes forbidden, "
    "13 Observation[] observations, 14 int32 group, 15 float group_reward",
    "Observation": "1 int32[] shape, 2 int32 compression, 3 bytes png, 4 Floats floats, "
    "5 int32[] mapping, 6 int32[] properties, 7 int32 purpose, 8 string name",
    "Floats": "1 bytes data",
    # To the game.
    "Input": "1 StepInput step, 2 TrainerHello hello",
    "TrainerHello": "1 int32 seed, 2 string api_version, 3 string package_version, "
    "4 Capabilities capabilities, 5 int32 areas",
    "StepInput": "1 ActionsEntry[] behaviors, 4 int32 command, 5 bytes side_channel",
    "ActionsEntry": "1 string key, 2 bytes value",  # an encoded Actions
    "Actions": "1 Action[] actions",
    "Action": "1 float[] old, 6 float[] continuous, 7 int32[] discrete",
    # In .demo files.
    "DemoHeader": "1 int32 version, 3 int32 records",
    "DemoRecord": "1 Agent agent, 2 Action action",
}


def version(text: str) -> tuple[int, ...]:
    """Parse `3.0.0-exp.1` as (3, 0, 0). Text that starts with no number gives ()."""
    match = re.match(r"\d{1,9}(\.\d{1,9}){0,2}", text)
    return tuple(map(int, match[0].split("."))) if match else ()


_CLASSES = declare("unity", _FIELDS)
Message = _CLASSES["Message"]
Actions = _CLASSES["Actions"]
Brain = _CLASSES["Brain"]
DemoHeader = _CLASSES["DemoHeader"]
DemoRecord = _CLASSES["DemoRecord"]
