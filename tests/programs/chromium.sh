# needs: chromium python3 curl
echo '<script>fetch("word").then(r => r.text()).then(word => document.body.append(word.toUpperCase()))</script>' >index.html
echo fetched >word
python3 -m http.server --bind 127.0.0.1 8000 2>/dev/null &
retry curl -f 127.0.0.1:8000
browse() {
    chromium --headless --no-sandbox --disable-background-networking --virtual-time-budget=5000 \
        --host-resolver-rules='MAP * ~NOTFOUND, EXCLUDE 127.0.0.1' "$@" http://127.0.0.1:8000/
}
browse --dump-dom >page.html
grep FETCHED page.html
browse --print-to-pdf=page.pdf
prints %PDF head -c 4 page.pdf
