# needs: firefox-esr python3 curl
echo '<h1>Hello</h1><script>document.write(`<img src="/sum-${6 * 7}">`)</script>' >index.html
python3 -m http.server --bind 127.0.0.1 8000 2>requests &
retry curl -f 127.0.0.1:8000
mkdir profile
echo 'user_pref("network.dns.disabled", true);' >profile/user.js
firefox-esr --headless --profile profile --screenshot "$PWD/page.png" http://127.0.0.1:8000/
grep sum-42 requests
test -s page.png
