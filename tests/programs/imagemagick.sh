# needs: imagemagick fonts-dejavu-core
convert -size 800x600 gradient:navy-orange -font DejaVu-Sans -pointsize 60 -annotate +50+100 Hello -blur 0x2 picture.png
convert picture.png -resize 50% picture.jpg
prints 'JPEG 400x300' identify -format '%m %wx%h' picture.jpg
# Debian's policy is in force.
identify -list policy >policy
grep /etc/ImageMagick policy
