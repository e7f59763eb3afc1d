# SPR on Atari-100k, with the settings of Dopamine's labs/atari_100k/configs/SPR.gin.
# The preset has the algorithm's own keys, and `--dry-run` shows them. Pong unless you set env.id.
# Departures: the target is synced at each update, and not after each two; and an episode's last observation is
# predicted too.
extends: drq.yaml
agent: {name: spr}
replay: {cross_entropy: true}
