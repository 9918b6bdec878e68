"""Schola's protobuf messages, with only the fields that we use.

Maps are declared as lists of entries, enums as integers, and packed floats as bytes.
"""

from playfleet.engines.support.protos import declare

SERVICE = "/Schola.GymService/"
START_SAME_STEP = b""  # a finished environment resets within the step that finishes it
CLOSED = 2
UINT8 = 1

_CLASSES = declare(
    "schola",
    {
        "Definition": "1 EnvironmentDefinition[] environments",
        "EnvironmentDefinition": "1 DefinitionEntry[] agents",
        "DefinitionEntry": "1 string key, 2 AgentDefinition value",
        # As bytes, since Schola 1.x has other types in these fields, and its actions in the last.
        "AgentDefinition": "1 bytes observed, 2 bytes acted, 3 bytes type, 4 bytes old_acted",
        "Space": "1 BoxSpace box, 2 DiscreteSpace discrete, 3 Integers multi_discrete, "
        "4 DiscreteSpace multi_binary, 5 DictSpace dict",
        "BoxSpace": "1 Bounds[] bounds, 2 int32[] shape, 3 int32 dtype",
        "Bounds": "1 float low, 2 float high",
        "DiscreteSpace": "1 int32 size",
        "DictSpace": "1 SpaceEntry[] entries",
        "SpaceEntry": "1 string key, 2 Space value",
        "Point": "1 BoxPoint box, 2 Integer discrete, 3 Integers multi_discrete, "
        "4 Booleans multi_binary, 5 DictPoint dict",
        "BoxPoint": "1 bytes values, 3 int32[] shape",
        "Integer": "1 int32 value",
        "Integers": "1 int32[] values",
        "Booleans": "1 bool[] values",
        "DictPoint": "1 PointEntry[] entries",
        "PointEntry": "1 string key, 2 Point value",
        # To the game.
        "Update": "1 Reset reset, 2 Step step, 3 int32 status",
        "Reset": "1 SettingsEntry[] environments",
        "SettingsEntry": "1 int32 key, 2 Settings value",
        "Settings": "1 int32 seed, 2 Option[] options",
        "Option": "1 string key, 2 string value",
        "Step": "1 DictPoint[] environments",
        # From the game. An agent's first state is one with only observations.
        "State": "1 TrainingState training, 2 InitialState initial",
        "TrainingState": "1 Environment[] environments",
        "InitialState": "1 EnvironmentEntry[] environments",
        "EnvironmentEntry": "1 int32 key, 2 Environment value",
        "Environment": "1 AgentEntry[] agents",
        "AgentEntry": "1 string key, 2 Agent value",
        "Agent": "1 Point observations, 2 float reward, 3 bool terminated, 4 bool truncated, "
        "5 InfoEntry[] info",
        "InfoEntry": "1 bytes key, 2 bytes value",
    },
)
Definition = _CLASSES["Definition"]
Space = _CLASSES["Space"]
Update = _CLASSES["Update"]
State = _CLASSES["State"]
