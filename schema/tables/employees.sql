-- Each employee's wallet, by employer and CPF. No other table holds a cardholder's name and CPF.
CREATE TABLE employee_directory (
    employer_id uuid NOT NULL,
    wallet_id uuid NOT NULL,
    fingerprint uuid NOT NULL,
    cpf text COLLATE "C" NOT NULL,
    name text NOT NULL,
    external_id text NOT NULL,
    PRIMARY KEY (employer_id, cpf),
    UNIQUE (employer_id, wallet_id)
);

ALTER TABLE employee_directory ENABLE ROW LEVEL SECURITY;
CREATE POLICY tenant ON employee_directory TO :"reader" USING (tenant_sees(employer_id));
CREATE POLICY writer ON employee_directory TO :"writer" USING (TRUE);
