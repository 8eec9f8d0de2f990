# needs: tmux
shows() { tmux capture-pane -p | grep -q "$1"; }
tmux new-session -d -x 100 -y 30 'bash --norc'
tmux send-keys 'echo $((6 * 7)); stty size' Enter
retry shows '^42$'
retry shows '^30 100$'

# Job control works in a pane.
tmux send-keys 'sh -c "echo asleep; exec sleep 600"' Enter
retry shows '^asleep'
tmux send-keys C-z
retry shows Stopped
tmux split-window 'exec cat'
retry prints cat tmux display-message -p '#{pane_current_command}'
tmux kill-server
