# Fills the current directory with a page, a certificate, a git repository and an index of one Python package.
set -e
echo hello >page
openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:prime256v1 -nodes -days 2 -subj /CN=site.localhost \
    -addext subjectAltName=DNS:site.localhost,DNS:localhost,IP:127.0.0.1 \
    -keyout key.pem -out certificate.pem
if command -v git; then
    git init -q source
    cp page source/
    git -C source add page
    git -C source -c user.name=test -c user.email=test@localhost commit -qm page
    git clone -q --bare source page.git
    git -C page.git update-server-info
fi
mkdir -p simple/page page-1.dist-info
echo 'print("hello")' >page.py
printf 'Metadata-Version: 2.1\nName: page\nVersion: 1\n' >page-1.dist-info/METADATA
printf 'Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n' >page-1.dist-info/WHEEL
touch page-1.dist-info/RECORD
python3 -m zipfile -c simple/page/page-1-py3-none-any.whl page.py page-1.dist-info
