# needs: ffmpeg
convert() { ffmpeg -nostdin -v error "$@"; }
frames() { ffprobe -v error -count_frames -select_streams v -show_entries stream=nb_read_frames -of csv=p=0 "$1"; }
convert -f lavfi -i testsrc=duration=2:rate=25 -f lavfi -i sine=duration=2 -vf drawtext=text=hello -c:v libx264 clip.mp4
convert -i clip.mp4 -c copy -f matroska - | convert -i - -vf scale=160:-2 -c:v libvpx -c:a libopus clip.webm
prints 50 frames clip.mp4
prints 50 frames clip.webm
