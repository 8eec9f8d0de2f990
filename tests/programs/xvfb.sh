# needs: xvfb xdotool x11-apps
export DISPLAY=:7
Xvfb $DISPLAY -screen 0 800x700x24 -noreset &
retry prints '800 700' xdotool getdisplaygeometry
xeyes &
retry xdotool search --onlyvisible --name xeyes
xwd -root -out before
xdotool search --name xeyes windowmove 200 200
has_changed() { xwd -root -out after && ! cmp before after; }
retry has_changed
# Images go through System V shared memory.
x11perf -repeat 1 -reps 10 -shmput100 >timings
grep ShmPutImage timings
