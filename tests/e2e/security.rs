//! Who is let in.

use std::os::unix::fs::PermissionsExt;

use tenfold_common::hash::Hash;
use tenfold_proto::access::{Access, SERVER_NAME};
use tenfold_proto::client::Connection;
use tenfold_proto::v1::studies_client::StudiesClient;
use tenfold_proto::v1::{BlobRef, Empty, FromWorker, SubmitRequest};
use tonic::Code;
use tonic::transport::{Certificate, ClientTlsConfig, Endpoint};

use crate::harness::{DATA, Folder};

fn access(folder: &Folder, name: &str) -> Access {
    Access::read(&folder.path(&format!("hub/{name}.access"))).unwrap()
}

#[test]
fn each_token_opens_only_its_own_calls_and_secrets_stay_private() {
    let folder = Folder::new();
    folder.write("s.toml", format!("{DATA}[models.m]\nkind = 'nbsvm'"));
    let coordinator = folder.coordinator("--log-format json");
    for command in ["submit s.toml", "cancel s", "delete s", "status"] {
        folder
            .run(&format!("{command} --access hub/worker.access"))
            .with(2, &["needs user.access"]);
    }
    folder
        .run("worker --access hub/user.access --state cache")
        .with(2, &["needs worker.access"]);
    let user = access(&folder, "user");
    Access {
        token: "0123456789abcdef".to_owned().try_into().unwrap(),
        ..user.clone()
    }
    .write(&folder.path("guess"))
    .unwrap();
    folder.run("status --access guess").with(2, &["token"]);
    for name in ["user.access", "worker.access", "local.access", "tls.key"] {
        assert_eq!(
            folder
                .path("hub")
                .join(name)
                .metadata()
                .unwrap()
                .permissions()
                .mode()
                & 0o777,
            0o600
        );
    }
    let ended = coordinator.stop().with(0, &[]);
    assert!(
        ended
            .err
            .lines()
            .all(|line| serde_json::from_str::<serde_json::Value>(line).is_ok())
    );
    assert!(
        [user, access(&folder, "worker")]
            .iter()
            .all(|access| !format!("{ended:?}").contains(access.token.reveal()))
    );
}

#[test]
fn secrets_last_across_restarts_until_rotated_and_a_folder_has_one_coordinator() {
    let folder = Folder::new();
    let first = folder.coordinator("");
    folder
        .run("coordinator --state hub --listen 127.0.0.1:0")
        .with(2, &["another coordinator"]);
    let user = access(&folder, "user");
    let worker = access(&folder, "worker");
    user.write(&folder.path("old")).unwrap();
    drop(first);
    let second = folder.coordinator("--rotate user");
    assert!(
        access(&folder, "worker").token == worker.token
            && access(&folder, "user").certificate == user.certificate
    );
    folder
        .run(&format!(
            "status --access old --coordinator {}",
            folder.address()
        ))
        .with(2, &["token"]);
    drop(second);
    let _third = folder.coordinator("--rotate certificate");
    folder
        .run(&format!(
            "status --access old --coordinator {}",
            folder.address()
        ))
        .with(1, &["certificate"]);
    folder.succeed("status --access hub/user.access");
}

#[test]
fn an_operators_own_certificate_and_tokens_are_used_as_given() {
    let folder = Folder::new();
    let mut params = rcgen::CertificateParams::default();
    params.is_ca = rcgen::IsCa::Ca(rcgen::BasicConstraints::Unconstrained);
    params
        .distinguished_name
        .push(rcgen::DnType::CommonName, "authority");
    let authority =
        rcgen::CertifiedIssuer::self_signed(params, rcgen::KeyPair::generate().unwrap()).unwrap();
    let key = rcgen::KeyPair::generate().unwrap();
    let address = crate::harness::free_address();
    let own = rcgen::CertificateParams::new(["cv.example".into()])
        .unwrap()
        .signed_by(&key, &authority)
        .unwrap();
    std::fs::create_dir(folder.path("mine")).unwrap();
    folder.write("mine/tls.crt", own.pem());
    folder.write("mine/tls.key", key.serialize_pem());
    let file = |role: &str| {
        format!(
            "address = '{address}'\ntoken = 'the-token-of-the-{role}'\nserver_name = 'cv.example'\ncertificate = '''\n{}'''",
            authority.pem()
        )
    };
    for role in ["user", "worker"] {
        folder.write(&format!("mine/{role}.access"), file(role));
    }
    let _coordinator = folder.coordinator(&format!("--listen {address} --credentials mine"));
    for command in ["status --access mine/user.access", "status --state hub"] {
        folder.succeed(command);
    }
    assert!(
        folder.read("mine/user.access") == file("user") && !folder.path("hub/tls.key").exists()
    );
}

#[tokio::test(flavor = "multi_thread")]
async fn only_health_needs_no_token_and_another_version_is_refused_by_name() {
    let folder = Folder::new();
    let _coordinator = folder.coordinator("");
    let user = access(&folder, "user");
    let tls = ClientTlsConfig::new()
        .ca_certificate(Certificate::from_pem(&user.certificate))
        .domain_name(SERVER_NAME);
    let channel = Endpoint::from_shared(format!("https://{}", user.address))
        .unwrap()
        .tls_config(tls)
        .unwrap()
        .connect()
        .await
        .unwrap();
    let health = tonic_health::pb::health_client::HealthClient::new(channel.clone())
        .check(tonic_health::pb::HealthCheckRequest::default())
        .await;
    assert_eq!(
        health.unwrap().into_inner().status(),
        tonic_health::pb::health_check_response::ServingStatus::Serving
    );
    assert_eq!(
        StudiesClient::new(channel.clone())
            .get_status(Empty {})
            .await
            .unwrap_err()
            .code(),
        Code::Unauthenticated
    );
    let mut request = tonic::Request::new(Empty {});
    request.metadata_mut().insert(
        "authorization",
        format!("Bearer {}", user.token.reveal()).parse().unwrap(),
    );
    request
        .metadata_mut()
        .insert(tenfold_proto::VERSION_HEADER, "0.0.1".parse().unwrap());
    let refusal = StudiesClient::new(channel)
        .get_status(request)
        .await
        .unwrap_err();
    assert!(
        refusal.message().contains("0.0.1")
            && refusal.message().contains(&tenfold_proto::version()),
        "{refusal}"
    );
}

#[tokio::test(flavor = "multi_thread")]
async fn malformed_requests_are_refused_and_harm_nothing() {
    let folder = Folder::new();
    let _coordinator = folder.coordinator("");
    let [user, worker] =
        ["user", "worker"].map(|role| Connection::new(&access(&folder, role)).unwrap());
    assert_eq!(
        worker
            .blobs()
            .get(BlobRef {
                hash: "../state.db".into()
            })
            .await
            .unwrap_err()
            .code(),
        Code::InvalidArgument
    );
    assert_eq!(
        worker
            .upload(Hash::of(b"one"), &b"other"[..], || ())
            .await
            .unwrap_err()
            .code(),
        Code::DataLoss
    );
    assert_eq!(
        worker
            .work()
            .session(futures::stream::iter([FromWorker::default()]))
            .await
            .unwrap_err()
            .code(),
        Code::InvalidArgument
    );
    folder.write(
        "s.toml",
        format!("{DATA}[models.m]\nkind = 'gru'\nsweep.hidden = [1, 2]"),
    );
    let prepared = tenfold_client::study::prepare(
        &tenfold_client::study::StudyFile::read(&folder.path("s.toml")).unwrap(),
    )
    .unwrap();
    for (hash, bytes) in prepared.blobs {
        let tenfold_client::study::Content::Bytes(bytes) = bytes else {
            unreachable!()
        };
        user.upload(hash, std::io::Cursor::new(bytes), || ())
            .await
            .unwrap();
    }
    let sound = serde_json::to_string(&prepared.study).unwrap();
    for (from, to) in [
        ("\"folds\":10", "\"folds\":0"),
        ("[1,2]", "[]"),
        ("[1,2]", "[0]"),
        ("\"positive\":1", "\"positive\":9"),
        ("\"parallel\":16", "\"parallel\":0"),
        ("gru", "x"),
    ] {
        let refusal = user
            .studies()
            .submit(SubmitRequest {
                study_file: None,
                study_json: sound.replace(from, to),
                dry_run: true,
                origin: None,
            })
            .await
            .unwrap_err();
        assert_eq!(refusal.code(), Code::InvalidArgument, "{to}: {refusal}");
    }
    assert!(folder.count("hub/blobs") == 2 && folder.status().is_some());
}

#[test]
fn connections_without_a_token_lock_nobody_out() {
    let folder = Folder::new();
    let web = crate::harness::free_address();
    let program = env!("CARGO_BIN_EXE_tenfold");
    folder.write(
        "limited.sh",
        format!(
            "ulimit -n 200; exec {program} coordinator --state hub --listen 127.0.0.1:0 --web {web}"
        ),
    );
    let coordinator = folder.spawn("sh", "limited.sh");
    coordinator.says("listening on");
    let worker = folder.worker("");
    worker.says("has joined");
    let addresses = [folder.address(), web.clone()];
    let _silent = Vec::from_iter(
        (0..500).map(|number| std::net::TcpStream::connect(&addresses[number % 2]).unwrap()),
    );
    coordinator.says("have shown no token");
    assert!(ureq::get(format!("http://{web}/healthz")).call().is_ok());
    assert_eq!(folder.status().unwrap()["workers"][0]["state"], "ready");
    assert!(!worker.err().contains("no connection"));
}
