-- Lets a report read from the workers' replicas. Only a superuser can grant this.
DO $$ BEGIN
    IF current_setting('is_superuser') = 'on' THEN
        GRANT SET ON PARAMETER citus.use_secondary_nodes TO :"writer";
    END IF;
END $$;
