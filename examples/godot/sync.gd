# Speaks the Godot RL Agents protocol, so that this example needs no plugin.
# In a game of your own, the plugin's Sync node does this.
extends Node

var arguments = _read_arguments()

var _stream = StreamPeerTCP.new()
var _agents = []
var _repeat = int(arguments.get("action_repeat", 8))
var _ticks_left = 0
var _owed = ""  # the type of the reply that is due when the ticks have run

# With `--ledger=FOLDER`, the game keeps its own account of the training there.
var _ledger = {"exchanges": 0, "actions": 0, "returns": []}


func begin():
	_agents = get_tree().get_nodes_in_group("AGENT")
	_stream.connect_to_host("127.0.0.1", int(arguments.get("port", 11008)))
	while _stream.get_status() == StreamPeerTCP.STATUS_CONNECTING:
		OS.delay_msec(5)
	if _stream.is_connected_to_host():
		_stream.set_no_delay(true)  # without it, 21 exchanges a second
	else:
		printerr("No trainer is listening. Start `playfleet train` first.")
		_quit()


func _physics_process(_delta):
	_ticks_left -= 1
	if _ticks_left > 0:
		return
	if _owed:
		_report()
	while _ticks_left <= 0:
		_obey(_receive())


func _obey(message):
	match message["type"]:
		"env_info":
			_send({
				"type": "env_info",
				"n_agents": _agents.size(),
				"observation_space": _agents[0].get_obs_space(),
				"action_space": _agents[0].get_action_space(),
			})
		"reset":
			for agent in _agents:
				agent.reset()
				agent.reward = 0.0
			_run("reset")
		"action":
			for index in _agents.size():
				_agents[index].set_action(message["action"][index])
			_count_exchange()
			_run("step")
		"close":
			_quit()


func _run(reply):
	_owed = reply
	_ticks_left = _repeat


func _report():
	var reply = {"type": _owed, "obs": [], "reward": [], "done": [], "info": []}
	for agent in _agents:
		reply["reward"].append(agent.reward)
		reply["done"].append(agent.done)
		reply["info"].append(agent.get_info())
		if agent.done:
			_ledger["returns"].append(agent.reward)  # a rink pays only at the end
			agent.reset()
		agent.reward = 0.0
		reply["obs"].append(agent.get_obs())
	_send(reply)


func _receive():
	var size = _stream.get_data(4)
	if size[0] == OK:
		var bytes = size[1]
		var body = _stream.get_data(bytes[0] | bytes[1] << 8 | bytes[2] << 16 | bytes[3] << 24)
		if body[0] == OK:
			return parse_json(body[1].get_string_from_ascii())
	return {"type": "close"}


func _send(message):
	var frame = StreamPeerBuffer.new()  # so that the length and the text leave in one packet
	frame.put_string(to_json(message))
	_stream.put_data(frame.data_array)


func _count_exchange():
	_ledger["last_exchange_at"] = OS.get_system_time_msecs() / 1000.0
	if _ledger["exchanges"] == 0:
		_ledger["first_exchange_at"] = _ledger["last_exchange_at"]
	_ledger["exchanges"] += 1
	_ledger["actions"] += _agents.size()
	if _ledger["returns"].size() > 200:
		_ledger["returns"] = _ledger["returns"].slice(-100, -1)


func _quit():
	if arguments.has("ledger"):
		var file = File.new()
		Directory.new().make_dir_recursive(arguments["ledger"])
		file.open(arguments["ledger"].plus_file("%d.json" % OS.get_process_id()), File.WRITE)
		file.store_string(to_json(_ledger))
		file.close()
	_ticks_left = 1
	set_physics_process(false)
	get_tree().quit()


static func _read_arguments():
	var found = {}
	for argument in OS.get_cmdline_args():
		var parts = argument.trim_prefix("--").split("=", true, 1)
		if parts.size() == 2:
			found[parts[0]] = parts[1]
	return found
