//! The front's side of the [gateway](crate::gateway): what it needs to start, and what the guest sees of it.

mod trust;

use std::collections::BTreeSet;
use std::os::unix::net::UnixStream;
use std::path::Path;

use parking_lot::Mutex;
use rustls::pki_types::CertificateDer;
use rustls::pki_types::pem::PemObject;

use super::environment::Environment;
use super::helper::Helper;
use crate::audit::{Event, EventKind, Trail, Verdict};
use crate::error::Context;
use crate::gateway::{Authority, Order, Report, Secret, Setup};
use crate::host::child::Child;
use crate::host::reexec::GATEWAY;
use crate::policy::{OnDeny, Policy, Walls, read_text};
use crate::protocol::{Channel, Passed, View};
use crate::{Error, Result};

pub struct Gateway {
    authority: Authority,
    certificate: rcgen::Certificate,
    secrets: Vec<Secret>,
    /// Those of `--net-ca`, in DER.
    roots: Vec<Vec<u8>>,
    kill_on_deny: bool,
    shows_all: bool,
    walls: Walls,
    state: Mutex<State>,
}

enum State {
    /// No connection has needed it yet.
    Idle,
    Running(Helper),
    Stopped,
}

impl Gateway {
    /// `None` if the policy has no use for one. Starts no process.
    pub fn for_policy(policy: &Policy, trail: &Trail) -> Result<Option<Self>> {
        let network = &policy.network;
        let roots =
            network.authorities.iter().map(|file| read_certificates(file)).collect::<Result<Vec<_>>>()?;
        if !network.has_gateway() {
            return Ok(None);
        }
        let names: BTreeSet<_> = network.credentials.iter().map(|credential| &credential.name).collect();
        let secrets = names.into_iter().map(|name| Secret::from_env(name)).collect::<Result<Vec<_>>>()?;
        // The guest may have a value by another way, such as a file that was mounted.
        secrets.iter().for_each(|secret| trail.mask(&secret.value));
        let (authority, certificate) = Authority::generate()?;
        let (kill_on_deny, walls, state) = (policy.on_deny == OnDeny::Kill, policy.walls, State::Idle.into());
        let shows_all = policy.triage.decoy_secrets;
        Ok(Some(Self {
            authority,
            certificate,
            secrets,
            roots: roots.concat(),
            kill_on_deny,
            shows_all,
            walls,
            state,
        }))
    }

    /// The placeholders, and the variables that lead clients to the authority.
    pub fn variables(&self) -> Environment {
        let placeholders = self.secrets.iter().map(|secret| (&*secret.name, &*secret.placeholder));
        trust::VARIABLES
            .into_iter()
            .chain(placeholders)
            .map(|(name, value)| (name.into(), value.into()))
            .collect()
    }

    /// Call once the view has its layers.
    pub fn add_to(&self, view: &mut View) -> Result<()> {
        trust::add_to(view, &self.certificate).context("cannot read the guest's trust stores")
    }

    /// Starts the process if there is none, or if it has died. `take` then gets its reports.
    pub fn serve(&self, order: &Order, take: impl Fn(Report) + Send + 'static) -> Result<()> {
        let state = &mut *self.state.lock();
        match state {
            State::Stopped => return Err(Error::closed()),
            State::Running(process) if process.channel.send(order).is_ok() => return Ok(()),
            State::Running(_) | State::Idle => *state = State::Idle,
        }
        let (reports, far) = UnixStream::pair()?;
        let see_out = move |child: &Child| take_reports(child, &Channel::new(reports), take);
        let process = Helper::start(GATEWAY, self.walls, &self.setup(Passed(far.into())), see_out)?;
        process.channel.send(order)?;
        *state = State::Running(process);
        Ok(())
    }

    fn setup(&self, reports: Passed) -> Setup {
        let of_host = rustls_native_certs::load_native_certs().certs.into_iter().map(|root| root.to_vec());
        Setup {
            authority: self.authority.clone(),
            roots: of_host.chain(self.roots.iter().cloned()).collect(),
            secrets: self.secrets.clone(),
            kill_on_deny: self.kill_on_deny,
            shows_all: self.shows_all,
            reports,
        }
    }

    /// Returns once its last event has been recorded.
    pub fn stop(&self) {
        let _earlier = std::mem::replace(&mut *self.state.lock(), State::Stopped);
    }
}

fn take_reports(child: &Child, reports: &Channel, take: impl Fn(Report)) {
    loop {
        let report = match reports.recv() {
            Ok(Some(report)) => report,
            Ok(None) => break,
            Err(_) => break child.kill(),
        };
        let is_denial = matches!(&report, Report::Request(event) if event.verdict == Verdict::Deny);
        take(report);
        if is_denial {
            _ = reports.send(&());
        }
    }
    if let Some(status) = child.wait().filter(|status| !status.success()) {
        let failure = Some(format!("the gateway ended with {status}").into());
        take(Report::Request(Event { failure, ..Event::now(EventKind::Request, 0) }));
    }
}

fn read_certificates(file: &Path) -> Result<Vec<Vec<u8>>> {
    let wrong = |why: &str| {
        Error::new(format_args!("--net-ca {} {why}", file.display()))
            .mend("give a PEM file, with a line -----BEGIN CERTIFICATE-----")
    };
    let text =
        read_text(file).context("--net-ca").map_err(|error| error.mend("it takes PEM, and not DER"))?;
    // Files that were joined may each have begun with a byte-order mark.
    let text = text.replace('\u{feff}', "");
    let check = |certificate: CertificateDer<'static>| {
        rustls::RootCertStore::empty().add(certificate.clone()).ok().map(|()| certificate.to_vec())
    };
    match CertificateDer::pem_slice_iter(text.as_bytes())
        .map(|it| check(it.ok()?))
        .collect::<Option<Vec<_>>>()
    {
        None => Err(wrong("holds a certificate that is damaged or cut short")),
        Some(none) if none.is_empty() => Err(wrong("holds no certificate")),
        Some(certificates) => Ok(certificates),
    }
}
