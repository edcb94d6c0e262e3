//! Spark from Maven Central, as another program's view of a table. Nothing keeps running:
//! `$SPARK_SQL URL STATEMENT…` prints the rows, and exits. The URL is a metastore's, or that of the Iceberg catalog `lake`.

use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use anyhow::Result;

use super::{Variables, hive, iceberg, install, jvm};

const VERSION: &str = "4.1.4";

pub(super) fn up(dir: &Path) -> Result<Variables> {
    let spark = format!("org.apache.spark:spark-hive_2.13:{VERSION}");
    let iceberg = format!("org.apache.iceberg:iceberg-spark-runtime-4.1_2.13:{}", iceberg::VERSION);
    let jars =
        install::maven(&format!("spark-{VERSION}-iceberg-{}", iceberg::VERSION), &[&spark, &iceberg], &[])?;
    // Its own client is Hive 2.3's, which calls methods that the metastore no longer has.
    let hive = |part| format!("org.apache.hive:hive-{part}:{}", hive::VERSION);
    let client =
        install::maven(&format!("hive-client-{}", hive::VERSION), &[&hive("exec"), &hive("metastore")], &[])?;

    let settings = format!(
        "spark.master=local[1]
        spark.ui.enabled=false
        spark.driver.host=127.0.0.1
        spark.driver.bindAddress=127.0.0.1
        spark.sql.shuffle.partitions=1
        spark.sql.session.timeZone=UTC
        spark.sql.hive.metastore.version={version}
        spark.sql.hive.metastore.jars=path
        spark.sql.hive.metastore.jars.path=file://{client}/*
        spark.hadoop.hive.exec.scratchdir={dir}/scratch
        stdout.encoding=UTF-8
        file.encoding=UTF-8",
        version = hive::VERSION,
        client = client.display(),
        dir = dir.display(),
    );
    let mut java = jvm::hadoop(dir, &jars, 1024);
    java.args(settings.lines().map(|setting| format!("-D{}", setting.trim()))).arg("Query.java");
    fs::write(dir.join("Query.java"), include_str!("Query.java"))?;
    let logging = "appender.all.type=Console
        appender.all.name=all
        appender.all.target=SYSTEM_ERR
        rootLogger.level=error
        rootLogger.appenderRef.all.ref=all";
    fs::write(dir.join("log4j2.properties"), logging)?;

    let quoted = |word: &std::ffi::OsStr| format!("'{}'", word.to_string_lossy().replace('\'', r"'\''"));
    let (own, arguments) =
        (quoted(dir.as_os_str()), java.get_args().map(quoted).collect::<Vec<_>>().join(" "));
    let script = dir.join("spark-sql");
    let environment = "LC_ALL=C.UTF-8 SPARK_LOCAL_IP=127.0.0.1";
    fs::write(&script, format!("#!/bin/sh\ncd {own} && {environment} exec java {arguments} \"$@\"\n"))?;
    fs::set_permissions(&script, Permissions::from_mode(0o755))?;
    Ok(Variables::from([("SPARK_SQL", script.display().to_string())]))
}
