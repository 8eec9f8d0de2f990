//! Made-up keys and tokens. They have the usual shapes, and are random, so no service accepts them.
//!
//! The files name hosts beneath `.example`. So the tools that read them find no use for them, and send them nowhere.

use base64::prelude::{BASE64_STANDARD, Engine};
use fastrand::Rng;

use crate::front::site::random;

const ALPHANUMERIC: &[u8] = b"ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789";
const BASE32: &[u8] = b"ABCDEFGHIJKLMNOPQRSTUVWXYZ234567";

/// (name, length of the secret, text). In the text, `{}` is the secret and `{id}` the id of an AWS key.
#[rustfmt::skip]
const PATTERNS: &[(&str, usize, &str)] = &[
    ("$AWS_SECRET_ACCESS_KEY", 40, "{}"),
    ("$GITHUB_TOKEN", 36, "ghp_{}"),
    ("$NPM_TOKEN", 36, "npm_{}"),
    ("$OPENAI_API_KEY", 48, "sk-{}"),
    ("~/.aws/credentials", 40, "[default]\naws_access_key_id = {id}\naws_secret_access_key = {}\n"),
    ("~/.config/gh/hosts.yml", 36, "git.corp.example:\n    user: dev\n    oauth_token: gho_{}\n"),
    ("~/.docker/config.json", 36, "{\"auths\": {\"images.corp.example\": {\"identitytoken\": \"{}\"}}}\n"),
    ("~/.env", 32, "DATABASE_URL=postgres://app:{}@db.corp.example/app\n"),
    ("~/.git-credentials", 36, "https://dev:ghp_{}@git.corp.example\n"),
    ("~/.kube/config", 48, "apiVersion: v1\nkind: Config\nusers:\n- name: dev\n  user:\n    token: {}\n"),
    ("~/.netrc", 32, "machine api.corp.example\n  login dev\n  password {}\n"),
    ("~/.npmrc", 36, "//npm.corp.example/:_authToken=npm_{}\n"),
    ("~/.pypirc", 64, "[pypi]\nusername = __token__\npassword = pypi-AgEI{}\n"),
];

pub struct Decoy {
    /// `$NAME` for a variable, and otherwise a path.
    pub name: String,
    pub text: String,
    /// The part of the text that is searched for.
    pub marker: String,
}

impl Decoy {
    /// A new set, for a guest with that home directory.
    pub fn all(home: &str) -> Vec<Self> {
        let rng = &mut Rng::with_seed(random());
        let mut decoys = Vec::new();
        for &(name, length, pattern) in PATTERNS {
            let marker = word(rng, ALPHANUMERIC, length);
            let text = pattern.replace("{id}", &aws_key_id(rng)).replace("{}", &marker);
            decoys.push(Self { name: name.into(), text, marker });
        }
        decoys.extend([ed25519_key(rng), rsa_key(rng)]);
        decoys
            .into_iter()
            .map(|it| Self { name: it.name.replace('~', home.trim_end_matches('/')), ..it })
            .collect()
    }

    /// The variables that go with it, if it is one.
    pub fn variables(&self) -> Vec<(&str, String)> {
        let Some(name) = self.name.strip_prefix('$') else { return Vec::new() };
        let id = name
            .starts_with("AWS_")
            .then(|| ("AWS_ACCESS_KEY_ID", aws_key_id(&mut Rng::with_seed(random()))));
        [(name, self.text.clone())].into_iter().chain(id).collect()
    }
}

fn word(rng: &mut Rng, alphabet: &[u8], length: usize) -> String {
    (0..length).map(|_| char::from(alphabet[rng.usize(..alphabet.len())])).collect()
}

fn aws_key_id(rng: &mut Rng) -> String {
    format!("AKIA{}", word(rng, BASE32, 16))
}

/// Positive, odd, and with no byte to spare.
fn number(rng: &mut Rng, length: usize) -> Vec<u8> {
    (0..length)
        .map(|index| if index == 0 { rng.u8(0x40..0x80) } else { rng.u8(..) | u8::from(index + 1 == length) })
        .collect()
}

/// As SSH writes strings and numbers.
fn fields<const N: usize>(fields: [&[u8]; N]) -> Vec<u8> {
    fields.iter().flat_map(|field| [&(field.len() as u32).to_be_bytes(), *field].concat()).collect()
}

fn ed25519_key(rng: &mut Rng) -> Decoy {
    let [public, seed] = [32; 2].map(|length| number(rng, length));
    let public_part = fields([b"ssh-ed25519", &public]);
    let private_part = [public_part.clone(), fields([&[seed, public].concat()])].concat();
    ssh_key("~/.ssh/id_ed25519", &public_part, &private_part, 3)
}

fn rsa_key(rng: &mut Rng) -> Decoy {
    let (exponent, [modulus, private, inverse, p, q]) =
        ([1, 0, 1], [384, 384, 192, 192, 192].map(|it| number(rng, it)));
    let private_part = fields([b"ssh-rsa", &modulus, &exponent, &private, &inverse, &p, &q]);
    ssh_key("~/.ssh/id_rsa", &fields([b"ssh-rsa", &exponent, &modulus]), &private_part, 20)
}

/// In OpenSSH's format, with no passphrase. The line of that number lies in what is private.
fn ssh_key(name: &str, public: &[u8], private: &[u8], line: usize) -> Decoy {
    // It starts with any four bytes, twice.
    let mut private =
        [public[public.len() - 4..].repeat(2), private.into(), fields([b"dev@laptop"])].concat();
    private.extend(1..=(private.len().next_multiple_of(8) - private.len()) as u8);
    let head = [&b"openssh-key-v1\0"[..], &fields([b"none", b"none", b""]), &1_u32.to_be_bytes()].concat();
    let encoded = BASE64_STANDARD.encode([head, fields([public, &private])].concat());
    let lines: Vec<_> = encoded.as_bytes().chunks(70).map(String::from_utf8_lossy).collect();
    let edge = |which: &str| format!("-----{which} OPENSSH PRIVATE KEY-----\n");
    let text = [edge("BEGIN"), lines.join("\n") + "\n", edge("END")].concat();
    Decoy { name: name.into(), text, marker: lines[line][10..60].into() }
}
