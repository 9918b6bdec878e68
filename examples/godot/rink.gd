# One agent: it pushes a puck onto a target. Arriving earns 1, and leaving the rink costs 1.
# The methods from `get_obs_space` to `reset` are those of the plugin's AIController.
extends Node2D

const REACH = 100.0  # from the middle to an edge
const TARGET_RADIUS = 15.0
const FORCE = 600.0
const MOST_TICKS = 240

var reward = 0.0
var done = false

var _puck = RigidBody2D.new()
var _target = Vector2()
var _ticks = 0
var _arrived = false
var _timed_out = false


func _ready():
	add_to_group("AGENT")
	var collider = CollisionShape2D.new()
	collider.shape = CircleShape2D.new()
	_puck.add_child(collider)
	_puck.linear_damp = 2.0
	_puck.can_sleep = false
	add_child(_puck)
	set_process(OS.can_draw())
	reset()


func _physics_process(_delta):
	_ticks += 1
	if done:  # the next episode begins once the trainer has heard of this one's end
		return
	var place = _puck.position
	if place.distance_to(_target) < TARGET_RADIUS:
		_arrived = true
		_finish(1.0)
	elif max(abs(place.x), abs(place.y)) > REACH:
		_finish(-1.0)
	elif _ticks >= MOST_TICKS:
		_timed_out = true
		_finish(0.0)


func get_obs_space():
	return {"obs": {"space": "box", "size": [6]}}


func get_action_space():
	return {"push": {"action_type": "continuous", "size": 2}}


func get_obs():
	var place = _puck.position / REACH
	var speed = _puck.linear_velocity / REACH
	var way = _target / REACH - place
	return {"obs": [place.x, place.y, speed.x, speed.y, way.x, way.y]}


func get_info():
	if not done:
		return {}
	if _timed_out:
		return {"is_success": false, "TimeLimit.truncated": true, "terminal_observation": get_obs()}
	return {"is_success": _arrived}


func set_action(action):
	_puck.applied_force = Vector2(action["push"][0], action["push"][1]) * FORCE


func reset():
	done = false
	_arrived = false
	_timed_out = false
	_ticks = 0
	_target = Vector2(rand_range(0.4, 0.8) * REACH, 0).rotated(rand_range(0, TAU))
	_puck.position = Vector2()  # the physics server would overwrite this, unless it is told too
	Physics2DServer.body_set_state(
		_puck.get_rid(), Physics2DServer.BODY_STATE_TRANSFORM, global_transform
	)
	_puck.linear_velocity = Vector2()
	_puck.applied_force = Vector2()


func _finish(earned):
	reward += earned
	done = true


func _process(_delta):
	update()


func _draw():
	draw_rect(Rect2(-REACH, -REACH, 2 * REACH, 2 * REACH), Color.white, false)
	draw_circle(_target, TARGET_RADIUS, Color.seagreen)
	draw_circle(_puck.position, 6, Color.orange)
