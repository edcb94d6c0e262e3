import java.math.BigDecimal;
import java.sql.*;
import java.time.Instant;
import java.util.Arrays;

/** Prints what PostgreSQL's JDBC driver finds at an address, with a token. */
public class UsePostgres {
    public static void main(String[] arguments) throws SQLException {
        Connection connection = DriverManager.getConnection("jdbc:postgresql://" + arguments[0] + "/lancer", "anyone", arguments[1]);
        DatabaseMetaData catalog = connection.getMetaData();
        for (ResultSet table = catalog.getTables(null, null, "%", new String[] {"TABLE"}); table.next(); ) {
            System.out.println(table.getString("TABLE_SCHEM") + "." + table.getString("TABLE_NAME") + " " + table.getString("TABLE_TYPE"));
        }
        for (ResultSet column = catalog.getColumns(null, "public", "orders", "%pr%"); column.next(); ) {
            boolean isDecimal = column.getInt("DATA_TYPE") == Types.NUMERIC;
            String digits = isDecimal ? " " + column.getInt("COLUMN_SIZE") + " " + column.getInt("DECIMAL_DIGITS") : "";
            System.out.println(column.getString("COLUMN_NAME") + " " + column.getString("TYPE_NAME") + digits);
        }
        if (catalog.getPrimaryKeys(null, "public", "orders").next() || !catalog.getSchemas().next()) {
            throw new AssertionError("a stream has a schema, and no key");
        }

        // From its fifth run on, the driver prepares a statement once and asks for binary values.
        PreparedStatement query = connection.prepareStatement(
            "select n, _time, ok, price, day, raw, took, items from orders where who = ? and price > ? and _time < ? and took = ? limit ?");
        for (int run = 0; run < 8; run++) {
            query.setString(1, "it's \\ \u652f");
            query.setBigDecimal(2, new BigDecimal("0.0001"));
            query.setTimestamp(3, Timestamp.from(Instant.parse("2026-12-01T08:30:00Z")));
            query.setDouble(4, 1.5);
            query.setInt(5, 5);
            for (ResultSet row = query.executeQuery(); row.next(); ) {
                System.out.println(row.getLong(1) + " " + row.getTimestamp(2).toInstant() + " " + row.getBoolean(3) + " " + row.getBigDecimal(4)
                    + " " + row.getDate(5) + " " + Arrays.toString(row.getBytes(6)) + " " + row.getDouble(7) + " " + row.getString(8));
            }
        }

        connection.setAutoCommit(false);
        Statement cursor = connection.createStatement();
        cursor.setFetchSize(1);
        for (ResultSet row = cursor.executeQuery("select n from orders order by n"); row.next(); ) {
            System.out.println(row.getInt("n"));
        }
        connection.commit();
    }
}
