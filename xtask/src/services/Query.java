import org.apache.spark.sql.Row;
import org.apache.spark.sql.SparkSession;

/** Runs statements through a metastore or an Iceberg catalog, and prints their rows with tabs between the values. */
public class Query {
    public static void main(String[] arguments) {
        var builder = SparkSession.builder();
        if (arguments[0].startsWith("thrift")) {
            builder.config("spark.hadoop.hive.metastore.uris", arguments[0]).enableHiveSupport();
        } else {
            builder.config("spark.sql.extensions", "org.apache.iceberg.spark.extensions.IcebergSparkSessionExtensions")
                    .config("spark.sql.catalog.lake", "org.apache.iceberg.spark.SparkCatalog")
                    .config("spark.sql.catalog.lake.type", "rest")
                    .config("spark.sql.catalog.lake.uri", arguments[0])
                    .config("spark.sql.catalog.lake.cache-enabled", "false");
        }
        SparkSession spark = builder.getOrCreate();
        for (int at = 1; at < arguments.length; at++) {
            var result = spark.sql(arguments[at]);
            // By position, since names may repeat; and as Spark writes values, rather than as Java does.
            String[] names = new String[result.columns().length];
            String[] texts = new String[names.length];
            for (int column = 0; column < names.length; column++) {
                names[column] = "c" + column;
                texts[column] = "coalesce(cast(c" + column + " as string), 'NULL')";
            }
            for (Row row : result.toDF(names).selectExpr(texts).collectAsList()) {
                System.out.println(row.mkString("\t"));
            }
        }
        System.exit(0);
    }
}
