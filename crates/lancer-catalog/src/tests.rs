//! What the rest of Lancer relies on, whichever database is behind the catalog.

use lancer_model::{Count, Format, Minutes, Schema, Stream, StreamSpec, Type};
use tempfile::TempDir;

use super::*;

/// An empty database.
enum Place {
    Sqlite(TempDir),
    Postgres(String),
}

impl Place {
    async fn postgres() -> Self {
        let server = std::env::var("POSTGRES_URL").expect("`cargo xtask services up` prints POSTGRES_URL");
        let name = format!("test_{}", getrandom::u64().unwrap());
        sqlx::any::install_default_drivers();
        let admin = AnyPool::connect(&server).await.unwrap();
        sqlx::raw_sql(sqlx::AssertSqlSafe(format!("CREATE DATABASE {name}"))).execute(&admin).await.unwrap();
        Self::Postgres(format!("{}/{name}", server.rsplit_once('/').unwrap().0))
    }

    async fn open(&self) -> Result<Catalog> {
        match self {
            Self::Sqlite(dir) => Catalog::open_sqlite(&dir.path().join("odd ?#% näme.db"), 2).await,
            Self::Postgres(url) => Catalog::open_postgres(url, 2).await,
        }
    }
}

macro_rules! contract {
    ($($test:ident,)*) => {
        mod sqlite {
            use super::*;
            $(#[tokio::test]
            async fn $test() {
                super::$test(Place::Sqlite(TempDir::new().unwrap())).await
            })*
        }
        mod postgres {
            use super::*;
            $(#[tokio::test]
            #[ignore = "needs `cargo xtask services up`"]
            async fn $test() {
                super::$test(Place::postgres().await).await
            })*
        }
    };
}

contract! {
    an_edit_is_kept_with_its_author_unless_another_came_first,
    counts_and_verdicts_are_summed_by_step_and_by_the_streams_day,
    a_new_owner_fences_the_old_one,
    a_commit_under_an_old_spec_is_refused,
    a_second_partial_of_a_slice_is_kept_with_the_first,
    a_refused_apply_changes_nothing,
    the_first_to_register_a_column_decides_its_type,
    dead_letters_count_only_once_committed,
    totals_outlive_their_minutes,
    a_stream_made_again_starts_afresh,
    a_newer_format_is_refused,
    rollups_and_agents_of_version_1_open_whole,
    old_results_become_daily_rollups_which_last_for_400_days,
    a_view_stays_as_it_was,
    tokens_and_letters_outlive_their_process,
    a_token_past_the_limit_is_refused_until_one_is_revoked,
    a_receiver_past_the_limit_is_refused_and_the_others_can_be_changed,
    an_agent_past_the_limit_is_refused_and_those_that_are_known_are_heard,
}

async fn with_stream(place: &Place) -> (Catalog, Arc<Stream>) {
    let catalog = place.open().await.unwrap();
    let stream = catalog.create_if_absent(StreamSpec::new("s", Format::Json)).await.unwrap();
    (catalog, stream)
}

fn commit(offset: u64, minute: i64, count: Count, events: i64) -> Commit {
    let mut counts = Minutes::default();
    counts.at(minute * 60_000)[count] = events;
    Commit {
        position: Position { offset, ..Position::default() },
        counts,
        state: vec![7],
        ..Commit::default()
    }
}

async fn a_new_owner_fences_the_old_one(place: Place) {
    let (catalog, stream) = with_stream(&place).await;
    let old = catalog.claim(stream.id, "lake", 0).await.unwrap();
    catalog.commit(&old, commit(5, 1, Count::Delivered, 50)).await.unwrap();

    let new = catalog.claim(stream.id, "lake", 0).await.unwrap();
    assert_eq!((new.epoch, new.position.offset, &new.state), (old.epoch + 1, 5, &vec![7]));
    assert!(matches!(catalog.commit(&old, commit(9, 1, Count::Delivered, 40)).await, Err(Error::Superseded)));
    assert!(matches!(catalog.commit(&new, commit(4, 1, Count::Delivered, 1)).await, Err(Error::Superseded)));
    assert_eq!(catalog.survey(stream.id).await.unwrap().counts("lake")[Count::Delivered], 50);
}

async fn a_commit_under_an_old_spec_is_refused(place: Place) {
    let (catalog, stream) = with_stream(&place).await;
    let claim = catalog.claim(stream.id, QUALITY, 0).await.unwrap();
    catalog
        .apply(Edit { streams: vec![StreamSpec::new("s", Format::Text)], ..Edit::default() })
        .await
        .unwrap();
    let stale = Commit { if_revision: Some(stream.revision), ..Commit::default() };
    assert!(matches!(catalog.commit(&claim, stale).await, Err(Error::Superseded)));
}

async fn a_second_partial_of_a_slice_is_kept_with_the_first(place: Place) {
    let (catalog, stream) = with_stream(&place).await;
    for (partition, version, window_ms, state) in
        [(0, 1, 0, 1), (1, 1, 0, 2), (0, 1, 1000, 3), (0, 2, 0, 4), (0, 1, 0, 5)]
    {
        let claim = catalog.claim(stream.id, QUALITY, partition).await.unwrap();
        let partials = vec![Partial { version, window_ms, state: vec![state] }];
        catalog.commit(&claim, Commit { partials, ..Commit::default() }).await.unwrap();
    }
    for (version, expected) in [(1, vec![1_u8, 2, 3, 5]), (2, vec![4])] {
        let stored = catalog.partials(stream.id, version, 0..2000).await.unwrap();
        let mut states = Vec::from_iter(stored.iter().map(|partial| partial.state[0]));
        states.sort();
        assert_eq!(states, expected);
    }
}

async fn a_refused_apply_changes_nothing(place: Place) {
    let (catalog, stream) = with_stream(&place).await;
    let specs = ["s", "second", "third"].map(|name| StreamSpec::new(name, Format::Text));
    assert!(
        catalog
            .apply(Edit { streams: specs.to_vec(), ..Edit::default() })
            .await
            .unwrap_err()
            .to_string()
            .contains("the limit is 2 streams")
    );
    for catalog in [catalog, place.open().await.unwrap()] {
        assert_eq!(*catalog.streams(), Streams::from([("s".into(), stream.clone())]));
    }
}

async fn the_first_to_register_a_column_decides_its_type(place: Place) {
    let (catalog, stream) = with_stream(&place).await;
    for kind in [Type::Int, Type::String] {
        let mut schema = Schema::default();
        schema.add(None, "v", kind);
        let stored = catalog.register_schema(stream.clone(), schema).await.unwrap();
        assert_eq!(stored.schema.columns()[0].kind, Type::Int);
    }
}

async fn dead_letters_count_only_once_committed(place: Place) {
    let (catalog, stream) = with_stream(&place).await;
    let letters = |offset| DeadLetters { offset, first_seq: 0, letters: vec![1] };
    let with =
        |offset| Commit { letters: vec![letters(offset)], ..commit(offset + 1, 1, Count::DeadLettered, 1) };
    let next =
        async |after| catalog.next_dead_letters(stream.id, ("lake", Pile::Dead), 0, after).await.unwrap();
    let old = catalog.claim(stream.id, "lake", 0).await.unwrap();
    catalog.commit(&old, with(0)).await.unwrap();

    let new = catalog.claim(stream.id, "lake", 0).await.unwrap();
    assert!(catalog.commit(&old, with(1)).await.is_err());
    assert_eq!((next(None).await, next(Some((0, 0))).await), (Some(letters(0)), None));
    catalog.commit(&new, Commit { removed_letters: vec![(0, 0)], ..with(2) }).await.unwrap();
    assert_eq!(next(None).await, Some(letters(2)));
}

async fn totals_outlive_their_minutes(place: Place) {
    let (catalog, stream) = with_stream(&place).await;
    let claim = catalog.claim(stream.id, LEDGER, 0).await.unwrap();
    catalog.commit(&claim, commit(1, 10, Count::Accepted, 3)).await.unwrap();
    catalog.commit(&claim, commit(2, 20, Count::Accepted, 4)).await.unwrap();
    catalog.forget_history(&stream, HISTORY_MS + 15 * 60_000).await.unwrap();

    let mut view = catalog.view().await.unwrap();
    let (whole, recent) =
        (view.survey(stream.id, None).await.unwrap(), view.survey(stream.id, Some(0)).await.unwrap());
    assert_eq!([whole, recent].map(|survey| survey.counts(LEDGER)[Count::Accepted]), [7, 4]);
    let minutes = catalog.accepted_by_minute(stream.id, 0).await.unwrap();
    let minutes: Vec<_> = minutes.iter().map(|(minute, counts)| (minute, counts[Count::Accepted])).collect();
    assert_eq!(minutes, [(0, 3), (20 * 60_000, 4)]);
}

async fn a_stream_made_again_starts_afresh(place: Place) {
    let (catalog, old) = with_stream(&place).await;
    let claim = catalog.claim(old.id, LEDGER, 0).await.unwrap();
    catalog.delete_stream(&old).await.unwrap();
    assert_ne!(catalog.create_if_absent(old.spec.clone()).await.unwrap().id, old.id);
    assert!(catalog.refresh(&old).is_err());
    assert!(matches!(catalog.commit(&claim, Commit::default()).await, Err(Error::Superseded)));
}

async fn a_newer_format_is_refused(place: Place) {
    let (catalog, _) = with_stream(&place).await;
    sql!("INSERT INTO catalog_format VALUES (99)").execute(&catalog.writers).await.unwrap();
    assert!(place.open().await.unwrap_err().to_string().contains("format version 99"));
}

async fn old_results_become_daily_rollups_which_last_for_400_days(place: Place) {
    use lancer_model::api::{RuleResult, Verdict};
    const HOUR_MS: i64 = 3_600_000;
    let (catalog, stream) = with_stream(&place).await;
    let window = |hour: i64| {
        let verdict = if hour == 3 { Verdict::Fail } else { Verdict::Pass };
        let window_start = Some(lancer_model::timestamp(hour * HOUR_MS));
        let results = vec![RuleResult {
            rule: "r".into(),
            window_start,
            value: Some(hour.into()),
            verdict,
            rows: 2,
            ..RuleResult::default()
        }];
        WindowResults {
            version: 1,
            rule: "r".into(),
            end_ms: (hour + 1) * HOUR_MS,
            closed_ms: (hour + 1) * HOUR_MS,
            results,
        }
    };
    let mut locked = catalog.lock_alerts(stream.id).await.unwrap();
    locked.add(Findings { results: (0..30).map(window).collect(), memos: vec![] }, None).await.unwrap();
    locked.commit(None, vec![]).await.unwrap();

    for hours in [10, 25] {
        catalog.forget_history(&stream, HISTORY_MS + hours * HOUR_MS).await.unwrap();
    }
    assert_eq!(
        catalog.results(stream.id, None, (0, 0, 0)).await.unwrap(),
        (24..30).map(window).collect::<Vec<_>>()
    );
    let day = catalog.rollups(stream.id, None, "").await.unwrap().remove(0);
    assert_eq!(
        (day.day.as_str(), day.rows, day.min, day.mean, day.max),
        ("1970-01-01", 48, Some(0.0), Some(11.5), Some(23.0))
    );
    assert_eq!(day.verdicts, [(Verdict::Pass, 23), (Verdict::Fail, 1)].into());

    catalog.forget_history(&stream, 401 * 24 * HOUR_MS).await.unwrap();
    let days: Vec<_> =
        catalog.rollups(stream.id, None, "").await.unwrap().into_iter().map(|daily| daily.day).collect();
    assert_eq!(days, ["1970-01-02"]);

    // A wrong clock passes one window three times.
    let mut locked = catalog.lock_alerts(stream.id).await.unwrap();
    locked.add(Findings { results: vec![window(3); 3], memos: vec![] }, None).await.unwrap();
    locked.commit(None, vec![]).await.unwrap();
    assert_eq!(catalog.results(stream.id, None, (0, 0, 0)).await.unwrap().len(), 3);
}

async fn rollups_and_agents_of_version_1_open_whole(place: Place) {
    let rollup = r#"[{"day":"2026-12-01","rule":"r","group":{"os":"ios"},"verdicts":{"pass":23,"fail":1},"rows":48,"values":24,"min":0.0,"mean":11.5,"max":23.0}]"#;
    let agent = r#"{"host":"web-1","version":"0.1.0","files":2,"unread_bytes":30,"spooled":4,"behind_s":5,"problems":["no room"]}"#;
    let (catalog, stream) = with_stream(&place).await;
    for insert in [
        sql!("INSERT INTO rollups VALUES ($1, '2026-12-01', 'r', $2)", stream.id.0, rollup),
        sql!("INSERT INTO agents VALUES ('s', 'web-1', $1, $2)", lancer_model::now_ms(), agent),
    ] {
        insert.execute(&catalog.writers).await.unwrap();
    }
    let catalog = place.open().await.unwrap();
    assert_eq!(serde_json::to_string(&catalog.rollups(stream.id, None, "").await.unwrap()).unwrap(), rollup);
    assert_eq!(serde_json::to_string(&catalog.agents().await.unwrap()[0].1.report).unwrap(), agent);
}

async fn a_view_stays_as_it_was(place: Place) {
    let (catalog, stream) = with_stream(&place).await;
    let claim = catalog.claim(stream.id, "lake", 0).await.unwrap();
    let mut view = catalog.view().await.unwrap();
    view.survey(stream.id, None).await.unwrap();
    let (hash, digest) = (Some("af13".into()), Some(4));
    let files = vec![DataFile {
        schema: None,
        url: None,
        path: "a".into(),
        events: 1,
        time_us: (1, 2),
        received_ms: 3,
        hash,
        digest,
    }];
    catalog.commit(&claim, Commit { files: files.clone(), ..Commit::default() }).await.unwrap();
    assert_eq!(view.files(stream.id, "lake").await.unwrap(), []);
    assert_eq!(catalog.view().await.unwrap().files(stream.id, "lake").await.unwrap(), files);
}

fn admin(name: &str) -> lancer_model::access::TokenInfo {
    lancer_model::access::TokenInfo::new(lancer_model::access::Grant::admin(name), None)
}

async fn a_token_past_the_limit_is_refused_until_one_is_revoked(place: Place) {
    let catalog = place.open().await.unwrap();
    catalog.create_token(admin("first")).await.unwrap();
    let copy = sql!(
        "WITH RECURSIVE numbers (n) AS (SELECT 2 UNION ALL SELECT n + 1 FROM numbers WHERE n < 10000)
         INSERT INTO tokens SELECT CAST(n AS TEXT), CAST(n AS TEXT), body FROM numbers, tokens"
    );
    copy.execute(&catalog.writers).await.unwrap();
    let refusal = catalog.create_token(admin("more")).await.unwrap_err().to_string();
    assert!(refusal.contains("the limit is 10000 tokens"), "{refusal}");
    assert!(catalog.revoke_token("first".into()).await.unwrap());
    catalog.create_token(admin("more")).await.unwrap();
}

async fn a_receiver_past_the_limit_is_refused_and_the_others_can_be_changed(place: Place) {
    let catalog = place.open().await.unwrap();
    let edit = |name: &str| Edit {
        receivers: vec![serde_json::from_value(serde_json::json!({"receiver": name})).unwrap()],
        ..Edit::default()
    };
    let fill = sql!(
        r#"WITH RECURSIVE numbers (n) AS (SELECT 1 UNION ALL SELECT n + 1 FROM numbers WHERE n < 4999)
           INSERT INTO receivers (name, body)
           SELECT CAST(n AS TEXT), '{"receiver":"' || CAST(n AS TEXT) || '"}' FROM numbers"#
    );
    fill.execute(&catalog.writers).await.unwrap();
    catalog.apply(edit("last")).await.unwrap();
    let refusal = catalog.apply(edit("more")).await.unwrap_err().to_string();
    assert!(refusal.contains("5001 receivers, and the limit is 5000"), "{refusal}");
    catalog.apply(edit("last")).await.unwrap();
    catalog.delete_receiver("last").await.unwrap();
    catalog.apply(edit("more")).await.unwrap();
}

async fn an_agent_past_the_limit_is_refused_and_those_that_are_known_are_heard(place: Place) {
    use lancer_model::api::AgentReport;
    let catalog = place.open().await.unwrap();
    let report = |host: &str| AgentReport { host: host.into(), ..AgentReport::default() };
    catalog.hear_agent("s", report("first")).await.unwrap();
    let (_, heard) = catalog.agents().await.unwrap().remove(0);
    let others = (1..20_000).map(|n| (("s".to_owned(), n.to_string()), heard.clone()));
    catalog.agents.lock().unwrap().extend(others);

    let refusal = catalog.hear_agent("s", report("more")).await.unwrap_err().to_string();
    assert!(refusal.contains("the limit is 20000 agents per stream"), "{refusal}");
    catalog.hear_agent("s", report("first")).await.unwrap();
    catalog.hear_agent("other", report("more")).await.unwrap();
}

async fn tokens_and_letters_outlive_their_process(place: Place) {
    let (catalog, stream) = with_stream(&place).await;
    let kept = catalog.create_token(admin("kept")).await.unwrap();
    catalog.create_token(admin("revoked")).await.unwrap();
    assert!(catalog.revoke_token("revoked".into()).await.unwrap());
    let receiver =
        serde_json::from_value(serde_json::json!({"receiver": "r", "webhook": "http://localhost"})).unwrap();
    catalog.apply(Edit { receivers: vec![receiver], ..Edit::default() }).await.unwrap();
    let letter =
        |id: &str| Letter { receiver: "r".into(), created_ms: 1, id: id.into(), body: String::new() };
    catalog
        .lock_alerts(stream.id)
        .await
        .unwrap()
        .commit(Some(5), vec![letter("a"), letter("B")])
        .await
        .unwrap();

    let catalog = place.open().await.unwrap();
    assert!(catalog.tokens().live.keys().eq([&TokenHash::of(&kept)]));
    assert_eq!(catalog.alerts_due(5).await.unwrap(), [stream.id]);
    assert_eq!(catalog.next_letter("r").await.unwrap(), Some(letter("B")));
    catalog.settle_letter(&letter("B"), None).await.unwrap();
    assert_eq!(catalog.receiver_statuses().await.unwrap()[0].waiting, 1);
}

#[tokio::test]
#[ignore = "needs `cargo xtask services up`"]
async fn nodes_agree_on_streams_tokens_and_who_may_claim() {
    let place = Place::postgres().await;
    let (one, other) = tokio::try_join!(place.open(), place.open()).unwrap();
    let create = async |catalog: &Catalog| catalog.create_if_absent(StreamSpec::new("s", Format::Json)).await;
    let (stream, same) = tokio::try_join!(create(&one), create(&other)).unwrap();
    assert_eq!(stream, same);
    one.create_token(admin("a")).await.unwrap();
    assert!(other.create_token(admin("a")).await.is_err());

    let duty = Duty { stream: stream.id, role: lancer_model::cluster::Role::Collector, partition: 0 };
    let [to_one, to_other] =
        [&one, &other].map(|catalog| Placements::from([(duty, catalog.node().unwrap())]));
    one.place(&Placements::new(), &to_one).await.unwrap();
    assert!(matches!(other.place(&Placements::new(), &to_other).await, Err(Error::Superseded)));
    let claim = one.claim(stream.id, "lake", 0).await.unwrap();
    assert!(matches!(other.claim(stream.id, "lake", 0).await, Err(Error::Superseded)));
    one.commit(&claim, Commit::default()).await.unwrap();

    one.delete_stream(&stream).await.unwrap();
    other.sync().await.unwrap();
    assert_eq!((other.streams().len(), other.tokens().live.len()), (0, 1));
}

async fn an_edit_is_kept_with_its_author_unless_another_came_first(place: Place) {
    let (catalog, other) = (place.open().await.unwrap(), place.open().await.unwrap());
    let edit = |author: &str, revision, kind| Edit {
        streams: vec![StreamSpec {
            schema: [("a".into(), kind)].into(),
            ..StreamSpec::new("s", Format::Json)
        }],
        author: Some(author.into()),
        if_revisions: [("s".into(), revision)].into(),
        ..Edit::default()
    };
    let id = catalog.apply(edit("ci", 0, Type::Int)).await.unwrap()[0].id;
    other.apply(edit("ops", 1, Type::Float)).await.unwrap();
    assert!(matches!(catalog.apply(edit("ci", 1, Type::Bool)).await, Err(Error::Superseded)));

    let revisions = catalog.revisions(id, u32::MAX, 9).await.unwrap();
    let authors: Vec<_> =
        revisions.iter().map(|revision| (revision.revision, revision.by.as_deref())).collect();
    assert!(authors == [(2, Some("ops")), (1, Some("ci"))] && revisions[0].yaml.contains("a: float"));
    let changes =
        catalog.column_changes(id).await.unwrap().into_iter().map(|change| (change.from, change.to));
    assert_eq!(changes.collect::<Vec<_>>(), [(Some(Type::Int), Type::Float), (None, Type::Int)]);
}

async fn counts_and_verdicts_are_summed_by_step_and_by_the_streams_day(place: Place) {
    use lancer_model::api::{RuleResult, Verdict::*};
    /// 2026-12-02 begins in Shanghai.
    const MIDNIGHT: i64 = 1_796_140_800_000;
    let (catalog, mut spec) = (place.open().await.unwrap(), StreamSpec::new("s", Format::Json));
    spec.time.zone = "Asia/Shanghai".parse().unwrap();
    let id = catalog.create_if_absent(spec).await.unwrap().id;
    let (now_ms, mut counts) = (lancer_model::now_ms(), Minutes::default());
    for (minute, events) in [(-1, 1), (0, 20), (1, 300)] {
        counts.at(MIDNIGHT + minute * 60_000)[Count::Lost] = events;
    }
    let timing = Timing {
        events: 2,
        times_ms: 2 * i128::from(now_ms - 9_000_000),
        arrivals_ms: 2 * i128::from(now_ms),
    };
    for (sink, partition) in [("a", 0), ("a", 1), ("b", 0)] {
        let claim = catalog.claim(id, sink, partition).await.unwrap();
        catalog.commit(&claim, Commit { counts: counts.clone(), timing, ..Commit::default() }).await.unwrap();
    }
    let steps = &catalog.flows(None, MIDNIGHT - 60_000..MIDNIGHT + 240_000, 120_000).await.unwrap()[&id];
    assert_eq!(steps.iter().map(Flow::lost).collect::<Vec<_>>(), [42, 600, 0], "those of the worst sink");
    assert_eq!(catalog.flows_on("2026-12-02").await.unwrap()[&id].lost(), 640);
    let lately =
        catalog.flows(Some(id), now_ms - 600_000..now_ms + 600_000, 1_200_000).await.unwrap()[&id][0];
    assert_eq!((lately.delay_ms.unwrap() - lately.processing_ms.unwrap()).round(), 9e6);

    // The last is recorded again, with another verdict.
    for (minute, verdict) in [(0, Fail), (1, Pass), (2, Warn), (3, Pass), (4, Fail), (4, Pass)] {
        let (end_ms, results) = (
            MIDNIGHT + minute * 60_000,
            vec![RuleResult::default(), RuleResult { verdict, ..RuleResult::default() }],
        );
        let results =
            vec![WindowResults { version: -1, rule: "r".into(), end_ms, closed_ms: end_ms, results }];
        let mut locked = catalog.lock_alerts(id).await.unwrap();
        locked.add(Findings { results, memos: Vec::new() }, None).await.unwrap();
        locked.commit(None, Vec::new()).await.unwrap();
    }
    assert_eq!(catalog.tallies("2026-12-01").await.unwrap()[&id].failed_rules, [("r".into(), 1)].into());
    assert_eq!(catalog.tallies("2026-12-02").await.unwrap()[&id].verdicts, [(Pass, 3), (Warn, 1)].into());
    assert_eq!(catalog.last_verdicts("2026-12-01").await.unwrap()[&id]["r"], (Pass, true));
    assert_eq!(catalog.last_results(id).await.unwrap()["r"].end_ms, MIDNIGHT + 240_000);
    let mut minutes = Vec::new();
    catalog
        .worst_results(id, "r", 0, 180_000, |window| minutes.push((window.end_ms - MIDNIGHT) / 60_000))
        .await
        .unwrap();
    assert_eq!(minutes, [4, 2, 0]);
}

#[tokio::test]
#[ignore = "needs `cargo xtask services up`"]
async fn a_stream_is_deleted_during_another_nodes_commit() {
    let place = Place::postgres().await;
    let ((catalog, stream), other) = (with_stream(&place).await, place.open().await.unwrap());
    catalog.claim(stream.id, LEDGER, 0).await.unwrap();
    let mut tx = other.writers.begin().await.unwrap();
    sql!("UPDATE checkpoints SET next_offset = 1").execute(&mut *tx).await.unwrap();
    let commit = async {
        let waiting = || {
            sql!(
                "SELECT 1 FROM pg_stat_activity WHERE datname = current_database() AND wait_event_type = 'Lock'"
            )
        };
        while waiting().fetch_optional(&other.readers).await.unwrap().is_none() {
            tokio::time::sleep(std::time::Duration::from_millis(10)).await;
        }
        // PostgreSQL aborts the deletion, or this commit if the deletion has already waited for a second.
        if sql!("INSERT INTO rollups VALUES ($1, '', '', '')", stream.id.0).execute(&mut *tx).await.is_ok() {
            tx.commit().await.unwrap();
        }
    };
    tokio::join!(catalog.delete_stream(&stream), commit).0.unwrap();
    assert!(place.open().await.unwrap().stream("s").is_none());
}

/// The PostgreSQL catalog gets the tables of version 1 and the rows of that version's SQLite fixture.
#[tokio::test]
#[ignore = "needs `cargo xtask services up`"]
async fn a_clusters_catalog_of_version_1_opens_whole() {
    use sqlx::{AnyConnection, AssertSqlSafe, Connection};

    let (place, dir) = (Place::postgres().await, TempDir::new().unwrap());
    let (Place::Postgres(url), file) = (&place, dir.path().join("catalog.db")) else { unreachable!() };
    std::fs::write(&file, include_bytes!("../../lancer/tests/stored/1/backup/data/catalog.db")).unwrap();
    let mut from = AnyConnection::connect(&open::sqlite_url(&file, "rw").unwrap()).await.unwrap();
    let mut to = AnyConnection::connect(url).await.unwrap();
    let first = open::for_postgres(include_str!("../migrations/1.sql"));
    let create =
        format!("CREATE TABLE catalog_format (version BIGINT NOT NULL); {first}; DELETE FROM versions");
    sqlx::raw_sql(AssertSqlSafe(create)).execute(&mut to).await.unwrap();
    let list =
        "SELECT name FROM sqlite_schema WHERE type = 'table' AND name NOT LIKE 'sqlite%' ORDER BY rowid";
    let tables: Vec<(String,)> = sqlx::query_as(list).fetch_all(&mut from).await.unwrap();
    for (table,) in &tables {
        copying::copy_table(table, &mut from, &mut to).await.unwrap();
    }

    let (cluster, single) = (place.open().await.unwrap(), Catalog::open_sqlite(&file, 2).await.unwrap());
    let stream = cluster.stream("orders").unwrap();
    assert_eq!(Some(&stream), single.stream("orders").as_ref());
    let surveys = (cluster.survey(stream.id).await.unwrap(), single.survey(stream.id).await.unwrap());
    assert_eq!(format!("{:?}", surveys.0.of("warehouse", 0)), format!("{:?}", surveys.1.of("warehouse", 0)));
    assert!(surveys.0.of("warehouse", 0).position.events > 0);
    for table in
        tables.iter().map(|(table,)| table.as_str()).chain(["letters"]).filter(|table| *table != "nodes")
    {
        let count = || sqlx::query_as::<_, (i64,)>(AssertSqlSafe(format!("SELECT COUNT(*) FROM {table}")));
        assert_eq!(
            count().fetch_one(&mut to).await.unwrap(),
            count().fetch_one(&mut from).await.unwrap(),
            "{table}"
        );
    }
    let letters = || sqlx::query_as::<_, (String, Vec<u8>)>("SELECT id, body FROM letters");
    assert_eq!(letters().fetch_one(&mut to).await.unwrap(), letters().fetch_one(&mut from).await.unwrap());
}
