// upsert, emit and a collector, with JDBC: java -cp postgresql.jar Application.java jdbc:postgresql://HOST/DB?user=NAME
import java.sql.Connection;
import java.sql.DriverManager;
import java.sql.PreparedStatement;
import java.sql.ResultSet;
import java.sql.SQLException;

public class Application {
    record Page(String records, boolean isLast) {}

    /** Stands for a request. */
    static Page fetch(int page) {
        return new Page("[{\"id\": %d, \"name\": \"item %d\"}]".formatted(page, page), page == 3);
    }

    /** The first row, or null. */
    static ResultSet one(Connection db, String sql, Object... values) throws SQLException {
        PreparedStatement statement = db.prepareStatement(sql);
        for (int at = 0; at < values.length; at++) statement.setObject(at + 1, values[at]);
        ResultSet rows = statement.executeQuery();
        return rows.next() ? rows : null;
    }

    static void collect(Connection db, long run) throws SQLException, InterruptedException {
        String claiming = "SELECT token, coalesce((checkpoint ->> 'page')::int, 1) AS page FROM intake.claim_partition(?)";
        String applying = """
            SELECT applied, token, action, extract(epoch FROM wait)::float8 AS seconds
            FROM intake.apply_page(?, ?::text, ?::jsonb, ?)""";
        for (ResultSet claim; (claim = one(db, claiming, run)) != null; ) {
            String token = claim.getString("token");
            int number = claim.getInt("page");
            while (token != null) {
                Page page = fetch(number);
                String checkpoint = "{\"page\": %d}".formatted(number + 1);
                ResultSet result = one(db, applying, token, page.records(), checkpoint, page.isLast());
                if (result.getString("action").equals("stop")) return;
                if (result.getString("action").equals("stale")) break;
                Thread.sleep((long) (1000 * result.getDouble("seconds")));
                if (result.getBoolean("applied")) {
                    token = result.getString("token");
                    number++;
                }
            }
        }
    }

    public static void main(String[] arguments) throws Exception {
        try (Connection db = DriverManager.getConnection(arguments[0])) {
            db.setAutoCommit(false);
            long inserted = one(db, "SELECT inserted FROM intake.upsert(?::regclass, ?::text, settings => ?::jsonb)",
                "items", "[{\"id\": 100, \"name\": \"tea\"}]", "{\"on_bad_record\": \"reject\"}").getLong(1);
            one(db, "SELECT intake.emit(?, ?, ?::jsonb)", "item.added", "100", "{\"name\": \"tea\"}");
            db.commit();

            db.setAutoCommit(true);
            long run = one(db, "SELECT intake.start_run('items')").getLong(1);
            collect(db, run);
            String outcome = one(db, "SELECT outcome FROM intake.finish_run(?)", run).getString(1);
            System.out.println(inserted + " inserted; the run is " + outcome);
        }
    }
}
