# The main scene: a grid of rinks, each with one agent. `--rinks=N` says how many.
extends Node2D

const Rink = preload("res://rink.gd")
const COLUMNS = 4


func _ready():
	var arguments = $Sync.arguments
	seed(int(arguments.get("env_seed", 1)))
	for index in int(arguments.get("rinks", 8)):
		var rink = Rink.new()
		rink.position = Vector2(index % COLUMNS + 0.5, index / COLUMNS + 0.5) * Rink.REACH * 2.5
		add_child(rink)
	$Sync.begin()
